import json

import pyarrow
import pyarrow.parquet
import pytest

from casmas_tf import TrainSettings, run_train
from casmas_tf.data.catalog import CATALOG
from casmas_tf.data.columns import ColumnFinder
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.kinds.registry import load_data
from casmas_tf.kinds.text.data.choices import Book
from casmas_tf.kinds.text.data.questions import read_questions
from casmas_tf.kinds.text.data.submissions import Submission
from casmas_tf.kinds.text.data.targets import Target
from casmas_tf.kinds.text.overlap import word_overlap
from casmas_tf.kinds.text.scoring import evaluate_labels

COLOURS = ["red", "green", "blue"]


def load(path, **flags):
    return load_data(
        Source.parse(str(path)), TrainSettings(tasks="x", run_dir="x", cell="gru", **flags)
    )


def write(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n".join(map(json.dumps, records)))


def science(folder):
    choices = [{"label": label, "text": text} for label, text in zip("ABC", COLOURS, strict=True)]
    rows = [
        {
            "id": f"q{n}",
            "question": {"stem": f"How does g{n} look?", "choices": choices},
            "answerKey": "ABC"[n % 3],
        }
        for n in range(36)
    ]
    write(folder / "train.jsonl", rows[:30])
    write(folder / "dev.jsonl", rows[30:])
    return folder


def test_race_has_a_question_for_each_row_and_keeps_a_passage_in_one_split(tmp_path):
    for n in range(20):
        record = {"id": f"high{n}.txt", "article": f"Car {n} is {COLOURS[n % 3]}."}
        record |= {"questions": ["Which?", "Sure?"], "options": [COLOURS] * 2}
        write(tmp_path / f"high/{n}.txt", [{**record, "answers": ["ABC"[n % 3]] * 2}])
    data = load(tmp_path)
    found = {one.texts: one.label for own in data.splits.values() for one in own}
    assert len(found) == 40 and found["Sure? Car 4 is green.", *COLOURS] == "B"
    assert not {one.group for one in data.splits["train"]} & {
        one.group for one in data.splits["test"]
    }
    assert word_overlap(data).test.scores["accuracy"] == 100
    (tmp_path / "high/7.txt").write_text('{"article": "A car."}')
    with pytest.raises(
        UserError, match=r"7\.txt does not have the layout of RACE: it lacks 'quest"
    ):
        load(tmp_path)


def test_the_hubs_copy_of_race_has_a_row_for_each_question(tmp_path):
    rows = [
        {"example_id": f"high{n}.txt", "article": f"Car {n} is {COLOURS[n % 3]}."}
        | {"answer": "ABC"[n % 3], "question": question, "options": COLOURS}
        for n in range(30)
        for question in ("Which?", "Sure?")
    ]
    path = tmp_path / "train-00000-of-00001.parquet"
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    splits = load(tmp_path).splits.values()
    found = {one.texts: one.label for own in splits for one in own}
    assert len(found) == 60 and found["Sure? Car 4 is green.", *COLOURS] == "B"
    assert sum(len({one.group for one in own}) for own in splits) == 30
    asked = read_questions([path], ColumnFinder(form="choice"))
    assert set(asked.texts) == set(found) and asked.ids[2] == {"example_id": "high1.txt"}


def test_a_books_best_facts_become_the_passage(tmp_path):
    assert word_overlap(load(science(tmp_path))).test.scores["accuracy"] < 50
    facts = [f'"g{n} is {COLOURS[n % 3]}"' for n in range(36)]
    (tmp_path / "openbook.txt").write_text("\n".join(facts))
    data = load(tmp_path)
    assert data.splits["test"][0].texts == ("How does g30 look? g30 is red", *COLOURS)
    assert word_overlap(data).test.scores["accuracy"] == 100
    book = Book(["bees fly and buzz", "wasps sting", "bees make honey"])
    assert (
        book.facts_for("What do bees that fly and buzz have?", ["milk", "honey"])[0]
        == "bees make honey"
    )


def test_an_explanation_is_read_only_if_it_is_asked_for(tmp_path):
    told = [{"id": f"q{n}", "explanation": {"open-ended": f"see {n}"}} for n in range(36)]
    write(science(tmp_path) / "cose_train_v1.0_processed.jsonl", told[::-1])
    assert load(tmp_path).splits["test"][0].first == "How does g30 look?"
    data = load(tmp_path, explanation_column="explanation")
    assert data.splits["test"][0].first == "How does g30 look? see 30"
    write(tmp_path / "cose_train_v1.0_processed.jsonl", told[1:])
    with pytest.raises(UserError, match="no explanation for the id 'q0'"):
        load(tmp_path, explanation_column="explanation")


def test_a_list_of_choices_may_have_its_answer_spelled_out_but_not_another_length(tmp_path):
    rows = [
        {"question": f"Car {n}?", "choices": COLOURS, "answer": COLOURS[n % 3]} for n in range(30)
    ]
    write(tmp_path / "cars.jsonl", rows)
    assert load(tmp_path / "cars.jsonl").classes == ("A", "B", "C")
    write(tmp_path / "cars.jsonl", [*rows, {**rows[0], "choices": COLOURS[:2]}])
    with pytest.raises(UserError, match="line 31 has 2 alternatives"):
        load(tmp_path / "cars.jsonl")


def test_exact_match_needs_every_answer_of_a_question_right():
    target = Target(("0", "1"), "f1_exact_match", "1")
    found = evaluate_labels(target, "101100", "101000", question=[0, 0, 1, 1, 1, 2]).scores
    assert (found["f1"], found["exact_match"]) == pytest.approx((80, 200 / 3))
    assert found["f1_exact_match"] == pytest.approx(40 + 100 / 3)


def test_multirc_is_trained_scored_and_submitted(tmp_path, casmas):
    def passage(n):
        answers = [
            {"idx": 3 * n + at, "text": text, "label": int(at != n % 3)}
            for at, text in enumerate(COLOURS)
        ]
        text = f"Flag {n} is {' and '.join(one['text'] for one in answers if one['label'])}."
        return {
            "idx": n,
            "passage": {
                "text": text,
                "questions": [{"idx": n + 100, "question": "Which?", "answers": answers}],
            },
        }

    write(tmp_path / "MultiRC/train.jsonl", map(passage, range(40)))
    write(tmp_path / "MultiRC/val.jsonl", map(passage, range(40, 44)))
    given = {"tasks": tmp_path / "MultiRC", "run_dir": tmp_path / "run", "cell": "linear"}
    task = run_train(TrainSettings(**given))["tasks"]["multirc"]
    assert task["metric"] == "f1_exact_match" and task["test"]["exact_match"] == 100
    assert task["majority"]["exact_match"] == 0 and task["majority"]["f1"] == pytest.approx(80)
    flags = [f"--model={tmp_path}/run", f"--input={tmp_path}/MultiRC/val.jsonl"]
    casmas("predict", *flags, f"--submission={tmp_path}")
    answers = [{"idx": 120 + at, "label": label} for at, label in enumerate([1, 0, 1])]
    first = json.loads((tmp_path / "MultiRC.jsonl").read_text().splitlines()[0])
    assert first == {"idx": 40, "passage": {"questions": [{"idx": 140, "answers": answers}]}}


@pytest.mark.parametrize(
    ("task", "classes", "label"),
    [
        ("boolq", ["false", "true"], "true"),
        ("copa", ["0", "1"], 1),
        ("wsc", ["false", "true"], "True"),
    ],
)
def test_a_submission_to_superglue_has_a_json_line_for_each_row(task, classes, label, tmp_path):
    benchmark = CATALOG[f"superglue/{task}"]
    Submission(tmp_path, benchmark, classes).write([{"idx": 5, "label": classes[1]}])
    assert json.loads((tmp_path / f"{benchmark.title}.jsonl").read_text()) == {
        "idx": 5,
        "label": label,
    }


def test_the_real_files_are_read(real_data):
    sizes = {name: load(real_data / name).sizes["test"] for name in ("race", "multirc", "cose")}
    assert sizes == {"race": 174, "multirc": 1045, "cose": 300}
