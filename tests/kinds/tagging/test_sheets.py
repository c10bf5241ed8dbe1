"""Tagged sentences as spreadsheets and annotation tools save them."""

import json

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from casmas_tf import UserError
from casmas_tf.data.sources import Source
from casmas_tf.kinds.registry import load_data
from casmas_tf.kinds.tagging.answering import read_input
from casmas_tf.settings import DataSettings
from tests.samples import write_records
from tests.tickets import write_csv

TAGS = ("B-PER", "I-PER", "O", "B-LOC", "O", "O")
NUMBERS = range(30)


def tokens(n):
    return ("Ann", "Lee", "left", "Köln", ",", str(n))


def text(n):
    return f"Ann Lee left Köln, {n}"


def load(path, **flags):
    return load_data(Source.parse(str(path)), DataSettings(**flags))


def sentences(data):
    return sorted(one[:2] for own in data.splits.values() for one in own)


def spans(*keys):
    return [dict(zip(keys, one, strict=True)) for one in [(0, 7, "PER"), (13, 17, "LOC")]]


def studio(n, **more):
    values = [{**one, "labels": [one["labels"]]} for one in spans("start", "end", "labels")]
    results = [*({"value": one} for one in values), {"type": "relation"}]
    return {"id": n, "data": {"text": text(n)}, "annotations": [{"result": results, **more}]}


def by_token(names, *, repeats_id=True):
    return [
        dict(zip(names, (f"s{n}" if repeats_id or not at else "", *pair), strict=True))
        for n in NUMBERS
        for at, pair in enumerate(zip(tokens(n), TAGS, strict=True))
    ]


def workbook(path, rows):
    book = openpyxl.Workbook()
    for row in [rows[0], *(row.values() for row in rows)]:
        book.active.append(list(row))
    book.save(path)


def parquet(path, rows):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)


def each(row_of):
    return list(map(row_of, NUMBERS))


LISTS = each(lambda n: {"id": n, "tokens": list(tokens(n)), "ner_tags": list(TAGS)})
FILES = {
    "doccano.jsonl": each(lambda n: {"text": text(n), "label": [[0, 7, "PER"], [13, 17, "LOC"]]}),
    "relations.jsonl": each(
        lambda n: {"text": text(n), "entities": spans("start_offset", "end_offset", "label")}
    ),
    "prodigy.jsonl": each(
        lambda n: {
            "text": text(n),
            "tokens": [{"text": one} for one in tokens(n)],
            "spans": spans("start", "end", "label"),
        }
    ),
    "studio.json": each(studio),
    "studio.csv": each(
        lambda n: {"text": text(n), "label": json.dumps(spans("start", "end", "label"))}
    ),
    "lists.csv": LISTS,
    "lists.parquet": LISTS,
    "spaces.csv": each(lambda n: {"text": " ".join(tokens(n)), "labels": " ".join(TAGS)}),
    "tokens.csv": by_token(["sentence_id", "words", "labels"]),
    "tokens.xlsx": by_token(["Sentence #", "Word", "Tag"], repeats_id=False),
}
WRITERS = {".csv": write_csv, ".xlsx": workbook, ".parquet": parquet}


def written(folder, name):
    WRITERS.get((path := folder / name).suffix, write_records)(path, FILES[name])
    return path


@pytest.mark.parametrize("name", FILES)
def test_every_export_and_sheet_is_recognised_and_read(tmp_path, name):
    data = load(written(tmp_path, name))
    assert data.kind == "tagging" and sentences(data) == sorted((tokens(n), TAGS) for n in NUMBERS)


@pytest.mark.parametrize("name", ["doccano.jsonl", "prodigy.jsonl", "studio.json", "tokens.xlsx"])
def test_each_sentence_of_such_a_file_is_one_question(tmp_path, name):
    table, column, _ = read_input(Source.parse(str(written(tmp_path, name))), DataSettings(), "")
    expected = each(lambda n: list(tokens(n))) if name == "tokens.xlsx" else each(text)
    assert [table.value(row, column) for row in table.every_row] == expected


@pytest.mark.parametrize("name", ["one.jsonl", "one.json"])
def test_a_single_row_of_tokens_is_one_sentence(tmp_path, name):
    path = write_records(tmp_path / name, [{"tokens": tokens(1)}])
    table, *_ = read_input(Source.parse(str(path)), DataSettings(), "")
    assert [row.values for row in table.rows] == [[list(tokens(1))]]


def test_rows_and_spans_that_are_left_out_are_counted(tmp_path):
    rows = [*each(studio), studio(30, was_cancelled=True), {**studio(31), "annotations": []}]
    (note,) = load(write_records(tmp_path / "a.json", rows)).split_notes
    assert "left out 2 rows that nobody has annotated and accepted (line 31, 32)" in note
    rows = [*FILES["prodigy.jsonl"], {"text": "No.", "answer": "reject"}]
    rows[0] = {**rows[0], "spans": [*rows[0]["spans"], {"start": 4, "end": 7, "label": "NAME"}]}
    data = load(write_records(tmp_path / "a.jsonl", rows))
    assert "1 spans that overlap a longer one (line 1)" in data.split_notes[0]
    assert sentences(data) == sorted((tokens(n), TAGS) for n in NUMBERS)


@pytest.mark.parametrize(
    ("own", "start", "expected"),
    [
        ("😀😀 Ann ran", 3, "Ann"),
        ("😀😀 Ann ran", 5, "Ann"),
        ("a\r\nb\r\nAnn ran", 4, "Ann"),
        ("Anns", 0, "Ann"),
    ],
)
def test_offsets_are_taken_as_the_tool_has_counted_them(tmp_path, own, start, expected):
    rows = each(lambda n: {"text": f"{own} {n}", "label": [[start, start + 3, "PER"]]})
    words, tags = sentences(load(write_records(tmp_path / "a.jsonl", rows)))[0]
    assert [word for word, tag in zip(words, tags, strict=True) if tag != "O"] == [expected]


def test_a_span_that_does_not_fit_its_text_is_refused(tmp_path):
    rows = [{"text": "Ann ran", "spans": [{"start": 4, "end": 7, "label": "PER", "text": "Ann"}]}]
    with pytest.raises(UserError, match=r"line 1: the offsets .* PER from 4 to 7"):
        load(write_records(tmp_path / "a.jsonl", rows * 2))


def columns(path, *others, numbered=False):
    lines = (
        "".join(
            "\t".join([str(at)] * numbered + list(row)) + "\n"
            for at, row in enumerate(zip(tokens(n), *others, strict=True), start=1)
        )
        for n in NUMBERS
    )
    path.write_text("\n".join(lines), encoding="utf-8")
    return path


@pytest.mark.parametrize(
    ("others", "column"),
    [
        ([TAGS, "-" * 6, ["ann"] * 6], 3),  # Universal NER names the annotator last.
        ([TAGS, ["O", "B-PER", *"OOOO"]], 3),
        ([TAGS, "O" * 6], 3),
        ([["B-NP", "I-NP", "B-VP", "B-NP", "O", "O"], TAGS], 4),
    ],
)
def test_the_column_of_the_entities_is_found_and_named(tmp_path, others, column):
    data = load(columns(tmp_path / "a.iob2", *others, numbered=True))
    assert {tags for _, tags in sentences(data)} == {TAGS}
    assert f"The tags are read from column {column}" in data.split_notes[0]


def test_tags_without_prefixes_mark_spans_and_both_spellings_are_one_tag(tmp_path):
    path = columns(tmp_path / "a.conll", ["CIT\u00c9", "CIT\u00c9", "O", "CITE\u0301", "O", "O"])
    assert set(load(path).tags) == {"O", "B-CIT\u00c9", "I-CIT\u00c9"}
    assert load(path).has_spans and not load(path, data_version=1).has_spans


def test_a_test_file_is_found_under_any_suffix_and_is_not_scored_without_tags(tmp_path):
    for name in ("all17train.conll", "new.dev.conll", "new.test.annotated"):
        columns(tmp_path / name, TAGS)
    assert load(tmp_path).origins["test"] == "new.test.annotated"
    columns(tmp_path / "new.test.annotated", "_" * 6)
    assert (data := load(tmp_path)).origins["test"] == "new.dev.conll"
    assert "new.test.annotated have no tags" in data.split_notes[0]


def test_a_key_of_the_task_file_that_is_for_texts_is_refused(tmp_path):
    columns(tmp_path / "train.conll", TAGS)
    (tmp_path / "task.toml").write_text('group_column = "author"')
    with pytest.raises(UserError, match="group_column does not work for tagged sentences"):
        load(tmp_path)


def test_published_exports_are_read_whole(real_data):
    assert list(load(real_data / "wnut17").sizes.values()) == [3394, 1009, 1287]
    sizes = load(real_data / "fashion_brands").sizes
    assert (sizes["train"] + sizes["validation"], sizes["test"]) == (1235, 500)
