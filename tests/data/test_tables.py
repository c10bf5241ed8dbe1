import csv
import gzip
import io
import json

import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import given, strategies

from casmas_tf import UserError
from casmas_tf.data.columns import ColumnFinder
from casmas_tf.kinds.text.data.examples import read_example_files
from casmas_tf.kinds.text.data.questions import read_questions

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


def workbook(merged=(), **sheets):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        page = book.create_sheet(name)
        for row in rows:
            page.append(row)
        for cells in merged:
            page.merge_cells(cells)
    book.save(saved)
    return saved.getvalue()


def parquet(records, metadata=None):
    saved = io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records, metadata=metadata), saved)
    return saved.getvalue()


def read(tmp_path, content, name="pairs.txt"):
    path = tmp_path / name
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    file = read_example_files({"train": [path]}, ColumnFinder())["train"]
    return [[*pair.texts, pair.label] for pair in file.pairs]


BARE = "".join("\t".join(row) + "\n" for row in [HEADER, *ROWS])
RECORDS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]
COLUMNS = {name: [record[name] for record in RECORDS] for name in HEADER}
SAME_FILE = {
    "gzipped": gzip.compress(sheet().encode("utf-16")),
    "parquet": parquet(RECORDS),
    "gzipped parquet": gzip.compress(parquet(RECORDS)),
    "xlsx": workbook(data=[HEADER, *ROWS]),
    "xlsx with notes, a title and gaps": workbook(
        notes=[["About", "this"], ["label", "what we think"]],
        data=[[], ["My pairs", "2026"], *([None, *row] for row in [HEADER, [], *ROWS])],
    ),
    "json under a key": json.dumps({"version": 1, "data": RECORDS}),
    "json by columns": json.dumps(COLUMNS),
    "pandas's default json": json.dumps({k: dict(enumerate(v)) for k, v in COLUMNS.items()}),
    "pandas's json by index": json.dumps(dict(enumerate(RECORDS))),
    "pandas's split json": json.dumps({"columns": HEADER, "index": [0, 1, 2], "data": ROWS}),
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


def test_a_spreadsheet_has_whole_numbers_and_merged_cells(tmp_path):
    rows = [HEADER, ["shared", 2026, 1], [None, 1.5, True], [None, "alone", 0]]
    assert read(tmp_path, workbook(["A2:A3"], data=rows)) == [
        ["shared", "2026", "1"],
        ["shared", "1.5", "true"],
    ]


def test_a_hugging_face_export_gets_its_class_names_back(tmp_path):
    features = {"info": {"features": {"label": {"names": ["yes", "no"], "_type": "ClassLabel"}}}}
    records = [{"sentence1": "a", "sentence2": "b", "label": label} for label in (1, -1, 0)]
    content = parquet(records, {"huggingface": json.dumps(features)})
    assert read(tmp_path, content) == [["a", "b", "no"], ["a", "b", "yes"]]


@pytest.mark.parametrize("lines", ['Well, yes\n"No" I said', '"Well, yes"\n"""No"" I said"'])
def test_a_single_column_keeps_its_commas(tmp_path, lines):
    (tmp_path / "a.csv").write_text(f"text\n{lines}\n")
    texts = read_questions([tmp_path / "a.csv"], ColumnFinder(form="single")).texts
    assert texts == [("Well, yes",), ('"No" I said',)]


def test_ids_are_carried_as_they_are(tmp_path):
    record = {"idx": 7, "pairID": "007", "doc_id": None, "valid": 1, "first": "a", "second": "b"}
    (path := tmp_path / "a.jsonl").write_text(json.dumps(record))
    assert read_questions([path], ColumnFinder()).ids == [{"idx": 7, "pairID": "007", "doc_id": ""}]
    assert read_questions([path], ColumnFinder(), ["Valid"]).ids == [{"valid": 1}]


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


@given(
    strategies.lists(strategies.tuples(TEXTS, TEXTS), min_size=1, max_size=5),
    strategies.sampled_from(["xlsx", "parquet", "json", "json lines"]),
    strategies.booleans(),
)
def test_every_other_format_is_read_back(tmp_path_factory, texts, form, gzipped):
    rows = [[*pair, "yes"] for pair in texts]
    records = [dict(zip(HEADER, row, strict=True)) for row in rows]
    content = {
        "xlsx": workbook(data=[HEADER, *rows]),
        "parquet": parquet(records),
        "json": json.dumps(records).encode(),
        "json lines": "\n".join(json.dumps(one, ensure_ascii=False) for one in records).encode(),
    }[form]
    content = gzip.compress(content) if gzipped else content
    assert read(tmp_path_factory.mktemp("file"), content) == rows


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
        (gzip.compress(BARE.encode(), mtime=0)[:-9], "damaged or incomplete"),
        (parquet(RECORDS)[:-9], "damaged or incomplete"),
        (workbook(data=[HEADER, *ROWS])[:-99], "cannot be read as a spreadsheet"),
        (workbook(one=[HEADER, *ROWS], two=[HEADER, *ROWS]), "several sheets.*'one', 'two'"),
        ("sentence1,sentence2,label\na,b,x\n" + "a" * 1_000_001 + ",b,x\n", "line 3.*1,000,000"),
        ('{"premise": ' + "[" * 101 + "]" * 101 + "}", "nested over 100"),
        ('{"premise": ' + "[" * 100_000, "nested over 100"),
        ("\n".join(f'{{"key{n}": 1}}' for n in range(3000)), "over 2,000 columns"),
        ("text,reply,label\nHow are you?,Quite well thanks,x\n", "--text_column.*--first_column"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 50 else "",
)
def test_a_bad_file_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=rf"pairs\.txt.*{cause}"):
        read(tmp_path, content)


def test_rows_to_predict_are_all_kept(tmp_path):
    path = tmp_path / "input.tsv"
    path.write_text("first\tsecond\na\t\n\tb\n")
    assert read_questions([path], ColumnFinder()).texts == [("a", ""), ("", "b")]
    path.write_text('{"first": "a"}\n{"second": "b", "first": null}\n')
    assert read_questions([path], ColumnFinder()).texts == [("a", ""), ("", "b")]
    path.write_text("first\tsecond\na text that is\nbroken\tb\n")
    assert read_questions([path], ColumnFinder()).texts == [("a text that is", ""), ("broken", "b")]


@pytest.mark.parametrize(
    ("content", "texts"),
    [
        ('text\nfine\n""\n\npoor\n""\n\n', ["fine", "", "", "poor", ""]),
        ("id,text\n1,fine\n,\n\n2,poor\n", ["fine", "", "poor"]),
        (workbook(data=[["text"], ["fine"], [], ["poor"]]), ["fine", "", "poor"]),
        ('text\nfine\n"Second, a review"\n', ["fine", "Second, a review"]),
        ("text\nfine\nlike, comment, review, tweet\n", ["fine", "like, comment, review, tweet"]),
        ("review\nreview\nfine\n", ["review", "fine"]),
        ('text,\n"fine, really",\npoor,\n', ["fine, really", "poor"]),
    ],
    ids=range(7),
)
def test_no_row_to_predict_is_dropped_or_taken_for_the_header(tmp_path, content, texts):
    path = tmp_path / "input.csv"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    assert read_questions([path], ColumnFinder()).texts == [(text,) for text in texts]
