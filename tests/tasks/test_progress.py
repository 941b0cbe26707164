import time

from halengine.pipeline import progress


def test_long_work_shows_progress_and_short_work_is_silent(monkeypatch, capsys):
    with progress.progress("Quick"):
        pass
    monkeypatch.setattr(progress, "FIRST_LINE_SECONDS", 0.05)
    with progress.progress("Running", 3) as advance:
        advance("[bold]knots")
        said, deadline = "", time.monotonic() + 30
        while "1 of 3" not in said and time.monotonic() < deadline:
            said += capsys.readouterr().err
    assert "Running: 1 of 3 steps, the latest '[bold]knots'" in said
    assert "Quick" not in said
