"""Files as people save them."""

import numpy as np
import pandas as pd
import pytest

from gaussure import GaussureError
from gaussure._tables import files

CLEAN = "a,b,y\n1.5,-2,1250.25\n3,0.125,4e-3\n"
VALUES = [[1.5, 3], [-2, 0.125], [1250.25, 0.004]]


def read(tmp_path, content, names=("a", "b", "y"), **options):
    path = tmp_path / "table.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [c.to_pylist() for c in files.read(path, **options).numbers(names).columns]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN.strip(),
        CLEAN.upper(),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", ", ")),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace("\n", "\n\n,,\n  \n"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("-2", "−2").replace("1250.25", '"1,250.25"'),
        CLEAN.replace("1250", "1\u00a0250"),
        "a,tags,b,y\n1.5,p|q;r,-2,1250.25\n3,s|t;u,0.125,4e-3\n",
        "Results\n\n" + CLEAN,
        "Results; final,,\nYear,2024,\n,,\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        'a;b;y\n1,5;-2;1.250,25\n3;0,125;"0,004"\n',
        ',y,note,b,a\n0,1250.25,"two\nlines; here",-2,1.5\n1,4e-3,,0.125,3\n',
    ],
)
def test_variants_read_as_the_clean_file(tmp_path, text):
    assert read(tmp_path, text) == VALUES


def test_one_column(tmp_path):
    assert (
        read(tmp_path, "a\n1.5\n2\n", ["a"]) == read(tmp_path, "a\n1,5\n2\n", ["a"]) == [[1.5, 2]]
    )


def test_an_empty_cell_in_a_single_column_is_missing(tmp_path):
    with pytest.raises(GaussureError, match=r"missing value .* row 2"):
        read(tmp_path, 'a\n1\n""\n2\n', ["a"])


@pytest.mark.parametrize("text", ['a,y\n"1,250,000",1\n"2,500",2\n', "a;y\n1.250.000;1\n2.500;2\n"])
def test_millions_show_the_thousands_separator(tmp_path, text):
    assert read(tmp_path, text, ["a"]) == [[1_250_000, 2500]]


def test_numbers_that_a_model_knows_as_names_are_a_header(tmp_path):
    assert read(tmp_path, "0,1\n5,6\n", ["1"], known=["0", "1"]) == [[6]]


def test_a_doubtful_mark_is_settled_by_the_flag(tmp_path):
    text = "a;y\n1,250;2\n3;4\n"
    with pytest.raises(GaussureError, match=r"'1,250' may have .* --decimal"):
        read(tmp_path, text, ["a"])
    assert read(tmp_path, text, ["a"], decimal=",") == [[1.25, 3]]
    assert read(tmp_path, text, ["a"], decimal=".") == [[1250, 3]]


def test_another_encoding_is_settled_by_the_flag(tmp_path):
    content = CLEAN.encode("utf-16")
    with pytest.raises(GaussureError, match="--encoding"):
        read(tmp_path, content)
    assert read(tmp_path, content, encoding="utf-16") == VALUES


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n \n", "is empty"),
        ("a,b,y\n", "no rows"),
        ("a,b,y\n,,\n", "no rows"),
        ("1,2,3\n4,5,6\n", "no header"),
        (CLEAN + "1,2\n", "3 names in its header but 2 cells in the row '1,2'"),
        (CLEAN + "1,2,3,4\n", "but 4 cells"),
        (CLEAN + "1,high,3\n", "'b' .* 'high', not a number, in data row 3"),
        (CLEAN + "1,,3\n", "'b' .* missing value .* row 3"),
        (CLEAN + "1,N/A,3\n", "missing value"),
        (CLEAN + "1,2,-inf\n", "'y' .* infinite value"),
        (CLEAN + '1,"2,5",3\n', "'2,5', not a number"),
        (CLEAN.replace("b", "c"), r"no column 'b'; the columns are \['a', 'c', 'y'\]"),
        ("a,a,b,y\n1,2,3,4\n", "2 columns named 'a'"),
        ("k,a,b,y\np,1,2,3\nq,4,5,6\nTotal,5,7,9\n", "last row .* is a total"),
        ("PAR1 and no more", "cut off"),
    ],
)
def test_bad_files_name_the_cause(tmp_path, text, message):
    with pytest.raises(GaussureError, match=message):
        read(tmp_path, text)


def test_parquet_types_and_a_saved_index(tmp_path):
    frame = pd.DataFrame({"a": [True, False], "b": np.int8([1, 2]), "c": [1, None]}, index=[7, 3])
    frame.assign(day=pd.Timestamp("2020-01-01")).set_axis(["p", "q"]).to_parquet(
        tmp_path / "t.parquet"
    )
    sheet = files.read(tmp_path / "t.parquet")
    assert sheet.names == ["a", "b", "c", "day"]
    assert sheet.numbers(["a", "b"]).to_pydict() == {"a": [1, 0], "b": [1, 2]}
    with pytest.raises(GaussureError, match="missing value"):
        sheet.numbers(["c"])
    with pytest.raises(GaussureError, match="timestamp"):
        sheet.numbers(["day"])
