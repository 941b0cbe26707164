import errno
import traceback

import pytest

from halengine import InputError
from halengine.pipeline.failures import PassingError, RunError, discreetly

CELL = "cell-" + "4417"


def raised(work):
    with pytest.raises((InputError, RunError)) as caught, discreetly("fitting"):
        work()
    return caught.value, "".join(traceback.format_exception(caught.value))


def test_another_library_s_error_keeps_its_kind_and_place_but_not_its_text():
    error, logged = raised(lambda: float(CELL))
    assert type(error) is RunError
    assert "ValueError" in str(error)
    assert "test_failures.py" in str(error)
    assert CELL not in logged


def test_our_own_error_passes_without_the_error_behind_it():
    def refuse():
        try:
            float(CELL)
        except ValueError as error:
            raise InputError("The column 'age' holds text.") from error

    error, logged = raised(refuse)
    assert type(error) is InputError
    assert CELL not in logged


@pytest.mark.parametrize(("number", "kind"), [(errno.ECONNREFUSED, PassingError), (errno.ENOSPC, RunError)])
def test_only_a_failure_that_may_pass_is_marked_for_retry(number, kind):
    def fail():
        raise OSError(number, "the reason")

    error, _ = raised(fail)
    assert type(error) is kind
    assert "the reason" in str(error)
