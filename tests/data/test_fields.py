"""Fields keep their meaning: numbers, line breaks, lists, times and formulas."""

import datetime

import openpyxl
import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest
import xlsxwriter

from casmas_tf import UserError
from casmas_tf.data import questions
from casmas_tf.data.columns import ColumnFinder, Columns
from casmas_tf.data.tables import read_table, streams
from casmas_tf.data.tables.nested_fields import unpacked
from casmas_tf.data.tables.writing import Sheet, write_sheet
from casmas_tf.kinds.text.data.questions import read_questions
from casmas_tf.settings import InputSettings
from tests.samples import load, write_records
from tests.tickets import write_csv


def amounts(path, **options):
    finder = ColumnFinder(numeric=["amount"], **options)
    return [float(one.fields[0]) for one in read_questions([path], finder).asked]


def sheet_of(path, fields, delimiter=","):
    return write_csv(path, [{"text": "a", "amount": one} for one in fields], delimiter=delimiter)


@pytest.mark.parametrize(
    ("fields", "delimiter", "numbers"),
    [
        (["1.250", "20,50"], ";", [1250, 20.5]),
        (["1.250", "0.125"], ";", [1.25, 0.125]),
        (["1,250", "3,000,000"], ",", [1250, 3e6]),
        (["1.250", "4.000"], ",", [1.25, 4]),
        (["7%", "12,5 %"], ",", [0.07, 0.125]),
    ],
)
def test_a_column_settles_what_a_dot_or_a_comma_means(tmp_path, fields, delimiter, numbers):
    assert amounts(sheet_of(tmp_path / "a.csv", fields, delimiter)) == numbers


@pytest.mark.parametrize(
    ("fields", "delimiter"),
    [(["950", "1.250"], ","), (["2.500", "1.250"], ";"), (["0,5", "1.250", "0.5"], ",")],
)
def test_a_number_that_can_be_read_in_two_ways_is_refused(tmp_path, fields, delimiter):
    with pytest.raises(UserError, match=r"line [23]: 'amount' is '[12]\.[25]\d0', which may have"):
        amounts(sheet_of(tmp_path / "a.csv", fields, delimiter))


def test_a_typed_number_is_never_in_doubt_and_an_earlier_model_keeps_its_percents(tmp_path):
    rows = [{"text": "a", "amount": one} for one in (950, 1.125, "12%")]
    assert amounts(write_records(tmp_path / "a.jsonl", rows)) == [950, 1.125, 0.12]
    assert amounts(tmp_path / "a.jsonl", data_version=1) == [950, 1.125, 12]


def test_scores_follow_the_same_rules(tmp_path):
    def scores(labels, **options):
        rows = [{"text": f"flat {n}", "score": one} for n, one in enumerate(labels)]
        data = load(write_csv(tmp_path / "a.csv", rows, **options))
        return sorted(float(one.label) for own in data.splits.values() for one in own)

    assert scores([f"{n}%" for n in range(1, 40)]) == [n / 100 for n in range(1, 40)]
    prices = [f"{n:,}".replace(",", ".") for n in range(800, 1800, 25)]
    assert scores([*prices, "10,5"], delimiter=";") == [10.5, *range(800, 1800, 25)]
    with pytest.raises(UserError, match=r"line 10: 'score' is '1\.000', which may have"):
        scores(prices, delimiter=";")


@pytest.mark.parametrize("large", [0, streams.LARGE_FILE])
def test_a_field_keeps_every_character_that_offsets_count(tmp_path, monkeypatch, large):
    monkeypatch.setattr(streams, "LARGE_FILE", large)
    texts = ["one\r\ntwo\rthree\nfour", "  spaced ", 'a "quote"  \nand a\ufeffmark']
    path = write_csv(tmp_path / "a.csv", [{"id": n, "text": t} for n, t in enumerate(texts)])
    head, _, rows = streams.stream_table([path], ["text"])
    assert [head.exact_text(row, 1) for row in rows()] == texts
    assert head.text(next(rows()), 1) == "one\ntwo\nthree\nfour"


@pytest.mark.parametrize("stray_cell", ["B2", "ZZ90000"])
def test_a_workbooks_cell_keeps_its_carriage_returns(tmp_path, stray_cell):
    text = " one\r\ntwo\rthree\nfour "
    with xlsxwriter.Workbook(tmp_path / "a.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_column("A1", ["text", text])
        sheet.write(stray_cell, " ")
    table = read_table(tmp_path / "a.xlsx", ["text"])
    assert table.exact_text(table.rows[0], 0) == text
    assert table.text(table.rows[0], 0) == "one\ntwo\nthree\nfour"


def test_lists_in_fields_are_read_as_their_writers_meant_them():
    assert unpacked("['a' \"it's\"\n 'b, c']") == ["a", "it's", "b, c"]
    field = "{'text': array(['Ann'], dtype=object), 'answer_start': array([3], dtype=int32)}"
    assert unpacked(field) == {"text": ["Ann"], "answer_start": [3]}
    assert unpacked("[0. 1.]") == [0, 1] and unpacked("[deleted]") == "[deleted]"


@pytest.mark.parametrize(
    ("fields", "classes", "separator"),
    [
        (["[1, 0, 0]", "[0 1 1]", "[0.0, 0.0, 0.0]", "[true, true, false]"], "012", "|"),
        (["[1, 0, 0]", "[0, 1, 0]", "[0, 0, 1]"], "012", ""),
        (["[0]", "[0, 1]", "[1]"], "01", "|"),
        *((["a", "b", f"a{mark}c", f"c{mark}b"], "abc", mark[0]) for mark in (";", "#", ", ")),
        (["C", "C#", "F#"], ["C", "C#", "F#"], ""),
        (["no", "yes", "yes, partly"], ["no", "yes", "yes, partly"], ""),
        (['["caf\\u00e9"]', "['cafe\u0301', 'bar']"], ["bar", "caf\u00e9"], "|"),
    ],
)
def test_several_labels_in_a_field(tmp_path, fields, classes, separator):
    rows = [{"text": f"row {n}", "label": fields[n % len(fields)]} for n in range(48)]
    target = load(write_csv(tmp_path / "a.csv", rows)).target
    assert (target.classes, target.separator) == (tuple(classes), separator)


@pytest.mark.parametrize("write", [pyarrow.feather.write_feather, pyarrow.parquet.write_table])
def test_arrow_files_with_nanoseconds(tmp_path, write):
    times = {
        name: pyarrow.array([n], pyarrow.timestamp("ns")) for name, n in [("a", 1000), ("b", 1)]
    }
    write(pyarrow.table({"text": ["hi"], **times}), tmp_path / "a.feather")
    (row,) = read_table(tmp_path / "a.feather", ["text"]).rows
    first = datetime.datetime(1970, 1, 1, microsecond=1)
    assert row.values == ("hi", first, "1970-01-01 00:00:00.000000001")


def test_a_formula_without_a_result_is_not_lost(tmp_path):
    book = openpyxl.Workbook()
    for row in [("text", "length"), ("=) thanks", "=LEN(A2)")]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    table = read_table(tmp_path / "a.xlsx", ["text"])
    assert table.text(table.rows[0], 0) == "=) thanks"
    with pytest.raises(UserError, match=r"row 2: 'length' is the formula '=LEN\(A2\)'"):
        table.text(table.rows[0], 1)
    write_sheet(str(tmp_path / "b.xlsx"), Sheet(table.columns, [table.rows[0].values], 1, []))
    cells = openpyxl.load_workbook(tmp_path / "b.xlsx").active[2]
    assert [(one.value, one.data_type) for one in cells] == [("=) thanks", "s"), ("=LEN(A2)", "s")]


def test_a_workbook_gets_early_dates_as_text_and_counts_an_emoji_twice(tmp_path):
    dates = [datetime.date(1815, 12, 10), datetime.date(1900, 1, 1), datetime.date(2020, 5, 1)]
    path = write_sheet(str(tmp_path / "a.xlsx"), Sheet(["text"], [[d] for d in dates], 3, []))
    read = [row.values[0] for row in read_table(path, ["text"]).rows]
    assert read == ["1815-12-10", "1900-01-01", dates[2]]
    with pytest.raises(UserError, match="32,768 characters"):
        write_sheet(str(path), Sheet(["text"], [["\U0001f600" * 16_384]], 1, []))


@pytest.mark.parametrize(
    "lines",
    [
        ["It was fine", "Review", "", "Dull"],
        ["Well, fine", "Sadly, dull", "Well, good"],
        ["5 stars", "1 star", "5 again", "1 more"],
        ['"It was', "a", 'quote"'],
        ["Review", "Dull"],
        ["Text, please", "Call, please"],
        ["Fine\tso far", "Dull"],
    ],
)
def test_each_line_of_a_text_file_is_a_text(tmp_path, lines):
    (path := tmp_path / "texts.txt").write_text("\n".join(lines) + "\n")
    (tmp_path / "labels.txt").write_text("something else\n")
    assert read_questions([path], ColumnFinder(form="single")).texts == [(one,) for one in lines]
    asked = questions.read_questions([path], InputSettings(model="unused", input=path))
    assert list(map(asked.text, asked.table.every_row)) == lines


@pytest.mark.parametrize(
    ("content", "layout"),
    [
        ("id,text\n1,fine\n2,fine\n", ""),
        ("text\tnote\nfine\ta\nfine\tb\n", ""),
        ("Text\tNote\nfine\t\nfine\tb\n", ""),
        ("Text,Note\nfine,a\nfine,b\n", ""),
        ("id, text\n1, fine\n2, fine\n", ""),
        ("text\nfine\nfine\n", ""),
        ('{"text": "fine"}\n{"text": "fine"}\n', ""),
        ("__label__a fine\n__label__b fine\n", ""),
        ("1 fine\n1 fine\n", "SST"),
    ],
)
def test_a_text_file_with_a_header_or_the_models_own_layout_is_a_table(tmp_path, content, layout):
    (path := tmp_path / "new.txt").write_text(content)
    finder = ColumnFinder(form="single", familiar=Columns(text="text"))
    assert read_questions([path], finder, (), [layout]).texts == [("fine",)] * 2
    if not layout:
        asked = questions.read_questions([path], InputSettings(model="unused", input=path))
        assert list(map(asked.text, asked.table.every_row)) == ["fine"] * 2


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("texts.csv", "text,label\n" + "".join(f"row {n},{n % 2}\n" for n in range(40))),
        ("texts.txt", "".join(f"__label__{n % 2} row {n}\n" for n in range(40))),
        ("texts.txt", "Review;Label\n" + "".join(f"row {n};{n % 2}\n" for n in range(40))),
        ("sentences.txt", "".join(f"word\tO\nAnn\tB-PER\n{n}\tO\n\n" for n in range(40))),
        ("sentences.txt", "".join(f"Ann B-PER\n{n} O\n\n" for n in range(40))),
    ],
    ids=range(5),
)
def test_a_file_with_its_own_labels_is_read_the_same_whatever_lies_beside_it(
    tmp_path, casmas, name, content
):
    (tmp_path / name).write_text(content)
    alone = casmas("inspect", f"--tasks={tmp_path / name}")
    for stem in ("out", "labels", "tags"):
        (tmp_path / name).with_stem(stem).write_text(content)
    assert casmas("inspect", f"--tasks={tmp_path / name}") == alone
