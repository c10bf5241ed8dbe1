import datetime
import gzip
import json

import openpyxl
import pyarrow.parquet
import pytest

from casmas_tf import UserError
from casmas_tf.data.tables import streams
from casmas_tf.data.tables.writing import Sheet, write_sheet

LINES = "".join(f"{n},plain text\n" for n in range(1500))
FRENCH = "Où est déjà ma carte bancaire à débit différé"
FILES = {
    "quoted.csv": f'Report\n\nid,text\n{LINES},\n\n7,"two\n\nlines, ""é"""\n8\n'.encode(),
    "windows.csv": f"id,text\n{LINES}1,{FRENCH}\n".replace(",", ";")
    .replace("\n", "\r\n")
    .encode("cp1252"),
    "wide.txt": f'id\ttext\n{LINES}1,"a\nb"\n'.replace(",", "\t").encode("utf-16"),
    "bare.tsv": f'id\ttext\n{LINES}1,"He said" no\n'.replace(",", "\t").encode(),
    "typed.txt.gz": gzip.compress(b'text\none, two\n\n"three\n\n'),
    "growing.jsonl": ('{"text": "a"}\n' * 1500 + '\n{"id": [1], "text": "b"}\n').encode(),
    "array.json": json.dumps([{"text": "a"}, {"text": "b"}], indent=1).encode(),
    "fasttext.txt": b"__label__a one\n__label__b two\n",
}


def content(path):
    head, size, rows = streams.stream_table([path], ["text"])
    padded = [(n, [*values, *[None] * (len(head.columns) - len(values))]) for n, values in rows()]
    assert size == len(padded) > 1
    return head.columns, padded


@pytest.mark.parametrize("name", [*FILES, "table.parquet"])
def test_a_streamed_file_has_the_rows_of_one_that_is_read_whole(tmp_path, monkeypatch, name):
    path = tmp_path / name
    if name in FILES:
        path.write_bytes(FILES[name])
    else:
        pyarrow.parquet.write_table(pyarrow.table({"text": ["a", None] * 1500}), path)
    whole = content(path)
    monkeypatch.setattr(streams, "LARGE_FILE", 0)
    assert content(path) == whole


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", f"id,text\n{LINES}1,2,3\n", "line 1502 has 3 fields"),
        ("a.jsonl", '{"text": "a"}\n' * 1500 + "{oops}\n", "line 1501: not valid JSON"),
    ],
    ids=["csv", "jsonl"],
)
def test_a_fault_on_the_last_line_is_found_before_any_row_is_used(
    tmp_path, monkeypatch, name, text, message
):
    monkeypatch.setattr(streams, "LARGE_FILE", 0)
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        streams.stream_table([tmp_path / name], ["text"])


def test_a_workbook_keeps_types_and_long_numbers_and_refuses_too_many_rows(tmp_path):
    day, path = datetime.datetime(2024, 3, 1, 12, 30), tmp_path / "a.xlsx"
    row = [day, 12345678901234567890, 0.5, ["é"], float("nan"), "=1+1", "https://example.org"]
    write_sheet(str(path), Sheet(list("abcdefg"), [row], 1, ()))
    cells = openpyxl.load_workbook(path).active[2]
    assert [one.value for one in cells] == [day, str(row[1]), 0.5, '["é"]', None, *row[5:]]
    assert cells[5].data_type == "s" and cells[6].hyperlink is None
    with pytest.raises(UserError, match="holds 1,048,575 rows"):
        write_sheet(str(path), Sheet(["a"], [], 2_000_000, ()))
