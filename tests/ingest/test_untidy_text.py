"""Delimited text as people save it gives the clean file's cohort, or a message that names the cause."""

import numpy as np
import pandas as pd
import pytest

from tests.cohort.studies import assert_same, cohort_of, patients
from tests.ingest.studies import cohort_from, refusal, table_from

DATA = patients(60).assign(
    bmi=lambda d: d["bmi"].mask(d["id"] % 20 == 0),
    income=lambda d: d["age"] * 997 + 950,
    cost=lambda d: (d["age"] * 31.37 - 500 + d["id"]).round(2),
    smoker=lambda d: (d["id"] % 3 == 0).astype(int),
    enrolled=lambda d: pd.Timestamp("2020-01-01") + pd.to_timedelta(d["id"] % 50 * 5, unit="D"),
)
KEYS = {"id": "id", "covariates": ["age", "bmi", "site", "income", "cost", "smoker", "enrolled"]}
WHERE = "age >= 33 AND site <> 'Oslo' OR smoker = 1"
CLEAN = DATA.to_csv(index=False)


def saved(frame=DATA, **options):
    return frame.to_csv(index=False, **options)


def grouped(marks):
    swap = str.maketrans(",.", marks)
    return DATA.assign(
        **{name: DATA[name].map("{:,}".format).str.translate(swap) for name in ("income", "cost")}
    )


def with_line(number, line):
    lines = CLEAN.splitlines()
    return "\n".join([*lines[: number - 1], line, *lines[number - 1 :]])


SAME = {
    "semicolons and decimal commas": saved(sep=";", decimal=","),
    "semicolons and decimal points": saved(sep=";"),
    "quoted decimal commas": saved(decimal=","),
    "tabs": saved(sep="\t"),
    "bars": saved(sep="|"),
    "a hint for Excel": "sep=;\n" + saved(sep=";"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "Windows line ends": saved(lineterminator="\r\n"),
    "old Mac line ends": saved(lineterminator="\r"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "UTF-16": saved(sep="\t", lineterminator="\r\n").encode("utf-16"),
    "decomposed accents": CLEAN.replace("ü", "u\N{COMBINING DIAERESIS}"),
    "title rows": 'Study 12, "final"\n\nage,in years\n' + CLEAN,
    "padded title rows": "Study 12,,,,,,,,,\n,,,,,,,,,\n" + CLEAN,
    "an empty line": with_line(9, ""),
    "a row of empty cells": with_line(9, ",,,,,,,,,") + "\n,,,,,,,,,\n  \n\n",
    "trailing empty columns": CLEAN.replace("\n", ",,\n"),
    "trailing delimiters in the data only": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "trailing delimiters in the header only": CLEAN.replace("\n", ",\n", 1),
    "row names": DATA.to_csv(),
    "every cell quoted": saved(quoting=1),
    "line breaks in a cell": saved(DATA.assign(notes="one\ntwo")),
    "capitals": CLEAN.upper(),
    "stray spaces": CLEAN.replace(",", " , "),
    "thousands commas": saved(grouped(",.")),
    "thousands points": saved(grouped(".,"), sep=";", decimal=","),
    "thousands spaces": saved(grouped("\N{NARROW NO-BREAK SPACE},"), sep=";", decimal=","),
    "thousands apostrophes": saved(grouped("'.")),
    "yes and no": saved(
        DATA.assign(**{name: DATA[name].map({0: "no", 1: "Yes"}) for name in ("a", "smoker")})
    ),
    "TRUE and FALSE": saved(DATA.astype({"a": bool, "smoker": bool})).upper(),
    "whole numbers with decimals": saved(DATA.astype({"id": float, "a": float})),
    "exponents": saved(float_format="%.9E"),
    "plus signs": saved(float_format="%+.4f"),
    "day first": saved(date_format="%d/%m/%Y"),
    "month first": saved(date_format="%m/%d/%Y"),
    "SAS dates": saved(date_format="%d%b%Y").upper(),
    **{f"missing as {word}": saved(na_rep=word) for word in ("NA", ".", "NULL", "NaN", "n/a", " ")},
}


def source_of(folder, content):
    (folder / "data.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return {"path": "data.csv"}


@pytest.mark.parametrize("form", SAME)
def test_untidy_text_gives_the_clean_cohort(tmp_path, form):
    cohort = cohort_from(tmp_path, source_of(tmp_path, SAME[form]) | {"where": WHERE}, **KEYS)
    assert_same(cohort, cohort_of(DATA.query("age >= 33 and site != 'Oslo' or smoker == 1"), **KEYS))
    assert cohort.covariates["site"].cat.categories[-1].casefold() == "zürich"


def column(folder, cells, delimiter=",", others="1", **keys):
    """Read a file whose column x has these cells."""
    frame = pd.DataFrame({"a": 1, "y": others, "x": cells})
    return table_from(folder, source_of(folder, saved(frame, sep=delimiter)) | keys, covariates=["x"])[
        "x"
    ].tolist()


@pytest.mark.parametrize(
    ("cells", "options", "values"),
    [
        (["1.234", "2.345"], {}, [1.234, 2.345]),
        (["1.234", "0.345"], {"delimiter": ";"}, [1.234, 0.345]),
        (["1.234", "12"], {"delimiter": ";", "others": "0,5"}, [1234, 12]),
        (["1,234", "12"], {"delimiter": ";", "others": "0,5"}, [1.234, 12]),
        (["1,234", "12"], {"others": "0.5"}, [1234, 12]),
        (["1,234", "1,234,567"], {}, [1234, 1234567]),
        (["1,234", "1,5"], {}, [1.234, 1.5]),
        (["1,234", "12"], {"decimal": "."}, [1234, 12]),
        (["1,234", "1.234"], {"decimal": ","}, [1.234, 1234]),
        (["1,23,456", "\N{MINUS SIGN}2"], {}, [123456, -2]),
        (["1"] * 40_000 + ["1.5"], {}, [1] * 40_000 + [1.5]),
        (["1"] * 40_000 + ["007"], {}, ["1"] * 40_000 + ["007"]),
        (["12345678901234567890", "1"], {}, ["12345678901234567890", "1"]),
        (["045", "120"], {"scale": {"x": 1}}, [45, 120]),
        (["+5", "1.", ".5", "x"], {"recode": {"x": {"x": 2, "5": 6}}}, [6, 1, 0.5, 2]),
        (["03/04/2020"], {"date_format": "%d/%m/%Y"}, [pd.Timestamp("2020-04-03")]),
        (["03/04/2020"], {"date_format": "%m/%d/%Y"}, [pd.Timestamp("2020-03-04")]),
    ],
    ids=lambda value: str(value)[:30],
)
def test_cells_are_read_by_the_evidence(tmp_path, cells, options, values):
    assert column(tmp_path, cells, **options) == values


@pytest.mark.parametrize(
    ("cells", "options", "key"),
    [
        (["12", "1,234"], {}, "decimal"),
        (["12", "1.234"], {"delimiter": ";"}, "decimal"),
        (["2.5", "1,234"], {"others": "0.5"}, "decimal"),
        (["12", "1.234"], {"others": "0,5"}, "decimal"),
        (["", "03/04/2020"], {}, "date_format"),
        (["", "13/04/20"], {}, "date_format"),
        (["01/02/2020", "31/02/2020"], {"date_format": "%d/%m/%Y"}, "date_format"),
    ],
    ids=str,
)
def test_what_is_ambiguous_is_named_with_the_key_that_settles_it(tmp_path, cells, options, key):
    with pytest.raises(ValueError, match=f"data.csv, column 'x', row 3: .*{key}"):
        column(tmp_path, cells, **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n \n", "data.csv is empty"),
        (CLEAN.splitlines()[0], "no rows"),
        (CLEAN[:-20], "data.csv, row 61: the number of cells"),
        (with_line(9, "1,1,2,5,3,4,Oslo,1,1,1,2020-01-01"), "data.csv, row 9: the number of cells"),
        (
            saved(DATA.assign(notes="fine")).replace("fine", '"fine', 1),
            "row 2: a quotation mark is not closed",
        ),
        (DATA.to_csv().removeprefix(","), "10 column names and rows of 11 cells"),
        (saved(header=False), "none of the study's columns"),
        (
            saved(DATA.assign(AGE=1)),
            'differ only in case or spaces. Say which is meant, as in columns = { "age"',
        ),
        (saved(DATA.assign(notes="")) + ",,,,,,,,,,withdrew\n", "column 'a', row 62: the value is missing"),
        (
            "Title\n\n" + with_line(3, "\n999,1,2,40,<15,Oslo,1,1,1,2020-01-01"),
            "data.csv, column 'bmi', row 6: a limit",
        ),
    ],
    ids=lambda value: value[-30:],
)
def test_broken_text_is_refused_with_its_row(tmp_path, content, message):
    assert message in refusal(tmp_path, source_of(tmp_path, content), **KEYS)


def test_columns_settles_headers_that_differ_in_case(tmp_path):
    source = source_of(tmp_path, saved(DATA.assign(AGE=DATA["age"] + 1))) | {"columns": {"age": "AGE"}}
    np.testing.assert_array_equal(table_from(tmp_path, source)["age"], DATA["age"] + 1)


def test_other_encodings_can_be_stated(tmp_path):
    source = source_of(tmp_path, CLEAN.replace("Oslo", "Łódź").encode("cp1250")) | {
        "encoding": "windows-1250"
    }
    assert "Łódź" in set(table_from(tmp_path, source)["site"])


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
@pytest.mark.parametrize("word", ["é", "µg/L", "±5 °C", "Ångström €", "ÉTÉ", "naïve \N{EN DASH} ½", "§§§"])
@pytest.mark.parametrize("copies", [1, 300])
def test_accents_survive_however_rare_or_common(tmp_path, encoding, word, copies):
    data = patients(300).assign(site=["plain"] * (300 - copies) + [word] * copies)
    assert table_from(tmp_path, source_of(tmp_path, saved(data).encode(encoding)))["site"].iloc[-1] == word
