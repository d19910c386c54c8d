"""A file as people save it reads like the clean one, or gets an error that names the cause."""

import gzip
import json
import os
import weakref
from pathlib import Path
from threading import Timer

import duckdb
import pytest
from pyarrow import csv

from fraudstream.columns.names import normalize_name
from fraudstream.errors import UserError
from fraudstream.tables import json_lines
from fraudstream.tables.table import Table

CLEAN = "id,unit price,country\n007,1234.5,DE\n008,-2.25,Côte\n009,3,FR\n"
VALUES = {
    "id": ["007", "008", "009"],
    "unitprice": [1234.5, -2.25, 3.0],
    "country": ["DE", "Côte", "FR"],
}
SEMICOLONS = CLEAN.replace(",", ";")
SPELLINGS = {
    "clean": CLEAN,
    "semicolons": SEMICOLONS,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "minus sign": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "byte order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2),
    "empty rows": "\n" + CLEAN.replace("DE\n", "DE\n\n,,\n  \n") + "\n",
    "title": "Payments, March\n\n" + CLEAN,
    "padded title": "Payments,,\n,,\n" + CLEAN,
    "export details": "Exported,2024-01-31\nBy,finance\n" + CLEAN,
    "separator line": "sep=;\n" + SEMICOLONS,
    "names": CLEAN.replace("id,unit price", " ID ,Unit_Price"),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": CLEAN.replace(",DE", ', "DE"'),
    "carriage returns": CLEAN.replace("\n", "\r"),
    "currency": CLEAN.replace("1234.5", '"$1,234.50"').replace("-", "-$").replace(",3", ",$3"),
    "trailing currency": SEMICOLONS.replace(".5", ",5 €").replace(".25", ",25\xa0€"),
}


def read_contents(table):
    columns = zip(table.columns, table.read(table.columns), strict=True)
    return {normalize_name(column.name): values.tolist() for column, values in columns}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_gives_the_clean_values(open_table, spelling):
    assert read_contents(open_table(SPELLINGS[spelling])) == VALUES


def test_rows_that_end_in_a_separator_the_header_lacks(open_table):
    assert read_contents(open_table("a,b\n1,2,\n3,4,\n")) == {"a": [1, 3], "b": [2, 4]}


def test_a_single_column_of_decimal_commas(open_table):
    assert read_contents(open_table("a\n1,5\n2,25\n")) == {"a": [1.5, 2.25]}


def test_a_line_break_inside_a_cell(open_table):
    assert read_contents(open_table('a,b\n1,"x,\ny"\n2,z\n')) == {"a": [1, 2], "b": ["x,\ny", "z"]}


@pytest.mark.parametrize("name", ["a.parquet", "a.jsonl", "a.jsonl.gz", "a.csv.zst", "a.tsv"])
def test_every_format_gives_the_same_values(open_table, tmp_path, name):
    typed = f"read_csv('{open_table(CLEAN).path}', types = {{'id': 'VARCHAR'}})"
    duckdb.sql(f"COPY (FROM {typed}) TO '{tmp_path / name}'")
    assert read_contents(Table(tmp_path / name)) == VALUES


@pytest.mark.parametrize("name", ["[a]*?.csv", "it's.CSV", "id=5/a.csv", "http:/localhost/a.csv"])
def test_any_name_is_one_local_file(open_table, tmp_path, monkeypatch, name):
    open_table("other\n1\n", "ab.csv")
    open_table(CLEAN, name)
    monkeypatch.chdir(tmp_path)
    assert read_contents(Table(Path(name))) == VALUES


def test_nested_objects_become_columns(open_table, tmp_path):
    rows = [{"pay": None, "a/b": 1}] * 3000 + [{"pay": {"amount": 2.5, "card": {"chip": True}}}]
    lines = open_table("\n".join(map(json.dumps, rows)), "a.jsonl")
    duckdb.sql(f"COPY (FROM '{lines.path}') TO '{tmp_path}/a.parquet'")
    for table in (lines, Table(tmp_path / "a.parquet"), open_table(json.dumps(rows), "a.json")):
        assert {column.name: (column.path, column.type) for column in table.columns} == {
            "a/b": (("a/b",), "number"),
            "pay.amount": (("pay", "amount"), "number"),
            "pay.card.chip": (("pay", "card", "chip"), "boolean"),
        }
        assert table.read([table.find("Pay.Amount")])[0][-1] == 2.5


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "a.csv", "it is empty"),
        ("a,a\n1,2\n", "a.csv", "more than one column is named 'a'"),
        ("1.5,2.5\n3.5,4.5\n", "a.csv", "row of column names"),
        ("a,b;c\nd,e;f\n", "a.csv", "--separator"),
        ("a,b\n1,2\n3,4,5\n6,7\n", "a.csv", "row 2 has more or fewer cells"),
        ("a,b\n1,2\n3\n6,7\n", "a.csv", "row 2 has more or fewer cells"),
        ("a,b\n1,2,3\n4,5,6\n", "a.csv", "its header is short"),
        ('a,b\n1,2\n"3,x\n4,y\n5,z\n', "a.csv", "row 2 opens a quote"),
        ('a,b\n1,2\n3,"x\n4,y\n5,z\n', "a.csv", "row 2 opens a quote"),
        ("a,b,c\nx,2,u\nTotal,2,\n", "a.csv", "row 2 holds totals"),
        ("a,b\n4111111111111111,é\n".encode("latin-1"), "a.csv", "UTF-8"),
        (CLEAN.encode("utf-16"), "a.csv", "UTF-8"),
        (gzip.compress(CLEAN.encode())[:-20], "a.csv.gz", "truncated"),
        ("a,b\n1," + "x" * 3_000_000 + "\n", "a.csv", "bytes long"),
        (",".join(f"c{n}" for n in range(5001)), "a.csv", "5,000 columns"),
        (CLEAN, "a.parquet", "not a complete Parquet file"),
        (CLEAN, "a.xlsx", "Save the sheet as CSV"),
        (
            '{"a": 1}\n{"a": 4111111111111111\n{"a": 2}\n',
            "a.jsonl",
            "row 2 is text that is not valid JSON",
        ),
        ('{"a":' * 40 + "1" + "}" * 40, "a.jsonl", "nested more than"),
        ('{"a":' * 3000 + "1" + "}" * 3000, "a.jsonl", "nested more than"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "bytes",
)
def test_an_error_names_its_cause_and_no_value(open_table, content, name, message):
    with pytest.raises(UserError, match=message) as error:
        read_contents(open_table(content, name))
    assert "4111" not in str(error.value)


def test_the_separator_option_resolves_an_ambiguity(open_table):
    assert read_contents(open_table("a,b;c\nd,e;g\n", separator=";")) == {
        "a,b": ["d,e"],
        "c": ["g"],
    }


def test_a_missing_file_or_a_directory(tmp_path):
    with pytest.raises(UserError, match="no such file"):
        Table(tmp_path / "a.csv")
    with pytest.raises(UserError, match="a directory without Parquet files"):
        Table(tmp_path)
    with pytest.raises(UserError, match="not a regular file"):
        Table(Path(os.devnull))


def test_an_exact_name_wins_and_an_ambiguous_one_is_an_error(open_table):
    table = open_table("ab,A B\n1,2\n")
    assert table.find("A B").name == "A B"
    with pytest.raises(UserError, match="could mean"):
        table.find("a_b")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('"a","b"\n"1","x",2\n"2","z",3\n', {"unnamed:0": [1, 2], "a": ["x", "z"], "b": [2, 3]}),
        (",Unnamed: 0,a\n4,5,6\n", {"unnamed:0.1": [4], "unnamed:0": [5], "a": [6]}),
        ("a,b,c\nx,2,u\nTotal,6,\n", {"a": ["x", "Total"], "b": [2, 6], "c": ["u", None]}),
        ("a,b", {"a": [], "b": []}),
    ],
    ids=["R row names", "pandas saved twice", "a merchant named Total", "no rows"],
)
def test_exports_of_other_tools(open_table, content, expected):
    assert read_contents(open_table(content)) == expected


def test_a_directory_of_parquet_parts_is_one_table(open_table, tmp_path):
    typed = f"read_csv('{open_table(CLEAN).path}', types = {{'id': 'VARCHAR'}})"
    duckdb.sql(f"COPY (FROM {typed}) TO '{tmp_path}/parts' (FORMAT parquet, PARTITION_BY id)")
    for name in ("_SUCCESS", ".part.parquet"):
        (tmp_path / "parts" / name).touch()
    assert read_contents(Table(tmp_path / "parts")) == VALUES


@pytest.mark.parametrize("name", ["a.json", "a.jsonl"])
@pytest.mark.parametrize(
    "content",
    ['{"a": 2}\r{"a": 3}\r', '\ufeff [{"a": 2},\n{"a": 3}]', '{\r\n"a": 2\r\n}\r\n{\r\n"a": 3}'],
)
def test_layouts_of_json(open_table, content, name):
    assert read_contents(open_table(content, name)) == {"a": [2, 3]}


def test_spellings_of_a_json_key_are_one_column(open_table):
    table = open_table('{"amount": 2}\n\n{"AMOUNT": 3}\n', "a.jsonl")
    assert read_contents(table) == {"amount": [2, 3]}


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\n \t\n"])
@pytest.mark.parametrize("block_bytes", range(7, 12))
def test_json_lines_survive_any_block_boundary(open_table, monkeypatch, line_end, block_bytes):
    monkeypatch.setattr(json_lines, "MAX_ROW_BYTES", block_bytes)
    table = open_table(line_end.join(f'{{"a": {n}}}' for n in range(5)), "a.jsonl")
    assert read_contents(table) == {"a": [0, 1, 2, 3, 4]}


def test_half_a_surrogate_pair_in_json_is_escaped(open_table):
    [batch] = open_table('{"a": "x"}\n{"a": "\\ud800"}\n', "a.jsonl").read_cells([("a",)])
    assert batch.arrays[0].to_pylist() == ["x", "\\ud800"]


@pytest.mark.parametrize("content", [CLEAN, "a,b"], ids=["rows", "header only"])
def test_a_read_waits_until_arrow_releases_its_callback(open_table, monkeypatch, content):
    """A thread that releases it while the interpreter exits deadlocks the process."""
    parse_options, references = csv.ParseOptions, []

    def retain_callback(**options):
        retained = [options["invalid_row_handler"]]
        references.append(weakref.ref(retained[0]))
        Timer(0.05, retained.clear).start()
        return parse_options(**options)

    monkeypatch.setattr(csv, "ParseOptions", retain_callback)
    list(open_table(content).read_cells([]))
    assert [reference() for reference in references] == [None]
