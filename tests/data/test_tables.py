import csv
import gzip
import io
import json

import pytest
from hypothesis import given, strategies

from casmas_tf import UserError
from casmas_tf.data.columns import ColumnFinder
from casmas_tf.data.pairs import read_pair_files, read_unlabelled

HEADER = ["sentence1", "sentence2", "label"]
ROWS = [
    ["A café, open late", 'She said "yes"', "entailment"],
    ["NA", "null", "neutral"],
    ['"Quoted" at the start; twice', "It costs 5 €", "entailment"],
]


def sheet(delimiter=",", rows=(HEADER, *ROWS), **options):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter, **options).writerows(rows)
    return text.getvalue()


def read(tmp_path, content, name="pairs.txt"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return [list(pair[:3]) for pair in read_pair_files(path, ColumnFinder())["train"].pairs]


BARE = "".join("\t".join(row) + "\n" for row in [HEADER, *ROWS])
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
SAME_FILE = {
    "bare tsv": BARE,
    "spreadsheet tsv": sheet("\t"),
    "all quoted tsv": sheet("\t", quoting=csv.QUOTE_ALL),
    "csv": sheet(),
    "semicolons": sheet(";"),
    "sep line": "sep=;\r\n" + sheet(";"),
    "byte-order mark": sheet().encode("utf-8-sig"),
    "utf-16": sheet("\t").encode("utf-16"),
    "utf-16 without a mark": BARE.encode("utf-16-le"),
    "windows-1252": sheet().encode("cp1252"),
    "old mac lines": BARE.replace("\n", "\r"),
    "doubled carriage returns": sheet().replace("\r", "\r\r"),
    "no last newline": BARE.rstrip(),
    "title and empty rows": 'My "best pairs, 2026,,\n,,\n' + sheet().replace("\r\n", "\n\n,,\n"),
    "empty columns": sheet(rows=[["", *row, "", ""] for row in [HEADER, *ROWS]]),
    "spaces around fields": BARE.replace("\t", " \t "),
    "other header case": BARE.replace("sentence1", "Sentence 1").replace("label", "LABEL"),
    "other column order": sheet(rows=[row[::-1] for row in [HEADER, *ROWS]]),
    "json lines": "\n\n".join(map(json.dumps, RECORDS)),
    "json array": json.dumps(RECORDS, indent=2),
    "indented json objects": "\n".join(json.dumps(record, indent=2) for record in RECORDS),
}


@pytest.mark.parametrize("form", SAME_FILE)
def test_files_as_people_save_them(tmp_path, form):
    assert read(tmp_path, SAME_FILE[form]) == ROWS


def test_stray_quotes_do_not_merge_the_rows_of_a_bare_tsv(tmp_path):
    rows = [['"An open quote', "b", "x"], ['closed a row later"', "d", "y"]]
    assert read(tmp_path, "\n".join(map("\t".join, [HEADER, *rows]))) == rows


TEXTS = strategies.text('ab é,;|"\t\n\u2028', min_size=1, max_size=8).map(lambda text: f"x{text}y")


@given(
    strategies.lists(strategies.tuples(TEXTS, TEXTS), min_size=1, max_size=5),
    strategies.sampled_from("\t,;"),
    strategies.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_whatever_a_csv_writer_saves_is_read_back(tmp_path_factory, texts, delimiter, encoding):
    rows = [[*pair, "yes"] for pair in texts]
    content = sheet(delimiter, [HEADER, *rows]).encode(encoding)
    assert read(tmp_path_factory.mktemp("sheet"), content) == rows


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "is empty"),
        ("sentence1,sentence2,label\na\0,b,x\n", "line 2: there is a NUL"),
        ("sentence1,sentence2,label\na,b,x\nyes, sir,b,x\n", "line 3 has 4 fields"),
        ('sentence1,sentence2,label\na,b,x\n"a,b,x\nc,d,y\n', "line 3: a quoted field"),
        ("left,right,label\na,b,x\n", "'left', 'right', 'label'.*--first_column"),
        ("sentence1,sentence2,verdict\na,b,x\n", "'verdict'.*--label_column"),
        ("sentence1,sentence2,label,Label\na,b,x,y\n", "'label' and 'Label'"),
        ('{"premise": "a"}\n\n{"premise": oops}\n', "line 3: not valid JSON"),
        ('{"premise": "a"}\n["b"]\n', "line 2: expected an object"),
        ('{"premise": ["a"], "hypothesis": "b", "label": 1}', "line 1: 'premise' must be text"),
        (BARE.encode() + b"caf\xe9\tb\tx\n", "line 5: the text is damaged"),
        (gzip.compress(BARE.encode(), mtime=0), "not a text file"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=rf"pairs\.txt.*{cause}"):
        read(tmp_path, content)


def test_rows_to_predict_are_all_kept_and_a_broken_one_is_refused(tmp_path):
    path = tmp_path / "input.tsv"
    path.write_text("first\tsecond\na\t\n\tb\n")
    assert read_unlabelled(path, ColumnFinder()) == (["a", ""], ["", "b"])
    path.write_text('{"first": "a"}\n{"second": "b", "first": null}\n')
    assert read_unlabelled(path, ColumnFinder()) == (["a", ""], ["", "b"])
    path.write_text("first\tsecond\na text that is\nbroken\tb\n")
    with pytest.raises(UserError, match="line 2 ends before the column 'second'"):
        read_unlabelled(path, ColumnFinder())
