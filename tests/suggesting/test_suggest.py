import json

import pytest

from casmas_tf.data.sources import Source
from casmas_tf.kinds.registry import load_data
from casmas_tf.settings import DataSettings
from tests.samples import load
from tests.tickets import read_csv, tickets, write_csv

ROWS = [{**row, "text": f"@help {row['text']}"} for row in tickets(400)]
TOPICS = {row["Ticket No"]: f"all about {row['topic']}" for row in ROWS}


@pytest.fixture
def suggest(casmas, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = [{"Ticket No": row["Ticket No"], "text": row["text"]} for row in ROWS]
    more = [{"Ticket No": "x", "text": text} for text in (rows[0]["text"].upper(), "")]
    write_csv(tmp_path / "pile.csv", rows + more)

    def run(*flags, status=0):
        flags = ["suggest", "--input=pile.csv", "--embeddings=learned", "--json", *flags]
        printed = casmas(*flags, status=status)
        return printed if status else json.loads(printed)

    return run


def fill(path, count):
    rows = read_csv(path)
    for row in rows[:count]:
        row["label"] = TOPICS[row["Ticket No"]]
    return read_csv(write_csv(path, rows))


def test_two_rounds_grow_one_sheet_that_is_scored_on_its_random_rows(suggest, casmas, tmp_path):
    result, sheet = suggest("--rows=120", "--output=first.csv"), tmp_path / "first.csv"
    assert result["pile"] == {"rows": 402, "labelled": 0, "repeated": 1, "empty": 1}
    rows = read_csv(sheet)
    assert list(rows[0]) == ["Ticket No", "text", "label", "suggested_as", "stands_for"]
    assert len(rows) == 120 and not any(row["label"] for row in rows)
    assert sum(int(row["stands_for"] or 1) for row in rows) in (400, 401)
    assert suggest("--rows=120", "--output=first.csv") == result and read_csv(sheet) == rows

    first = fill(sheet, 100)[:100]
    assert "may hold your labels" in suggest("--output=first.csv", status=2)
    data = load(sheet)
    assert sum(data.sizes.values()) == 100 and data.splits["test"][0].first.startswith("@help")
    random = [row["Ticket No"] for row in first if row["suggested_as"] == "random"]
    assert [one.id for one in data.splits["test"]] == random and len(random) == 15
    assert "15 rows that were drawn at random" in data.split_notes[0]

    casmas("train", "--tasks=first.csv", "--cell=linear", "--run_dir=run")
    assert suggest("--model=run", "--output=alone.xlsx")["pile"]["labelled"] >= 100
    result = suggest("--model=run", "--rows=40", "--output=second.csv", "--labelled=first.csv")
    rows = fill(tmp_path / "second.csv", 40)
    assert (result["copied"], len({row["Ticket No"] for row in rows})) == (100, 140)
    doubtful, drawn = (
        [float(row["guess_confidence"]) for row in rows[:40] if row["suggested_as"] == reason]
        for reason in ("uncertain", "random")
    )
    assert sum(doubtful) / 34 < sum(drawn) / 6 and rows[0]["guess"] != rows[0]["guess_2"]
    assert load(tmp_path / "second.csv").sizes["test"] == 21


def test_without_random_rows_the_score_gets_a_warning(suggest, tmp_path):
    suggest("--rows=60", "--random_share=0", "--output=sheet.csv")
    fill(tmp_path / "sheet.csv", 60)
    assert "no random sample" in load(tmp_path / "sheet.csv").split_notes[0]


def test_it_reads_lines_and_pairs_with_an_encoder(suggest, tmp_path, tiny_encoder):
    (tmp_path / "pile.txt").write_text("the dog, a cat\nthe cat\n\nThe  cat\n")
    suggest("--input=pile.txt", "--output=a.jsonl", f"--embeddings={tiny_encoder}")
    rows = [json.loads(line) for line in (tmp_path / "a.jsonl").read_text().splitlines()]
    assert [(r["text"], r["stands_for"]) for r in rows] == [("the cat", 2), ("the dog, a cat", 1)]
    (tmp_path / "pairs.csv").write_text("premise,hypothesis,label\na,b,0\na,c,-1\n")
    suggest("--input=pairs.csv", "--output=b.csv")
    assert [row["hypothesis"] for row in read_csv(tmp_path / "b.csv")] == ["c"]
    (tmp_path / "old.csv").write_text("verdict,sentence1,sentence2\n1,d,e\n")
    suggest("--input=pairs.csv", "--labelled=old.csv", "--label_column=verdict", "--output=c.csv")
    assert [*read_csv(tmp_path / "c.csv")[1].values()][:3] == ["d", "e", "1"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--output=pile.csv"], "overwrite the input"),
        (["--output=a.csv", "--labelled=pile.csv"], "has no labels"),
        (["--output=a.json"], ".csv, .xlsx, .jsonl"),
        (["--output=a.csv", "--label_column=Ticket No"], "no text that lacks a label"),
        (["--output=a.csv", "--model=snips-language"], "suggest is for texts and"),
    ],
)
def test_a_mistake_is_named(suggest, flags, cause):
    assert cause in suggest(*flags, status=2)


def test_a_taggers_spans_go_to_both_tools_and_come_back(suggest, casmas, tmp_path):
    texts = [f"play {count} songs by madonna" for count in range(40)]
    (tmp_path / "pile.txt").write_text("\n".join(texts))
    flags = ["--input=pile.txt", "--model=snips-tagger", "--rows=40", "--random_share=0.25"]
    suggest(*flags, "--output=doccano.jsonl")
    rows = [json.loads(line) for line in (tmp_path / "doccano.jsonl").read_text().splitlines()]
    size = len(rows[0]["text"])
    assert [size - 7, size, "artist"] in rows[0]["label"]
    assert "own guesses" in casmas("inspect", "--tasks=doccano.jsonl", status=2)
    exported = [json.dumps({"id": at, **row, "Comments": []}) for at, row in enumerate(rows)]
    (tmp_path / "export.jsonl").write_text("\n".join(exported))

    suggest(*flags, "--output=studio.json")
    tasks = json.loads((tmp_path / "studio.json").read_text())
    assert tasks[0]["predictions"][0]["result"][-1]["value"]["text"] == "madonna"
    done = [{"data": task["data"], "annotations": task["predictions"]} for task in tasks]
    (tmp_path / "export.json").write_text(json.dumps(done))
    for name in ("export.jsonl", "export.json"):
        test = load_data(Source.parse(name), DataSettings()).splits["test"]
        assert [(one.suggested_as, one.tags[-1]) for one in test] == [("random", "B-artist")] * 10
