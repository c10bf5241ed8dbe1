"""From a sheet of tickets to decisions: answer sheets, confidence, mistakes and comparisons."""

import json
import shutil

import numpy as np
import openpyxl
import pytest
from sklearn import metrics

import casmas_tf
from casmas_tf.kinds.text import confidence
from casmas_tf.kinds.text.review import showing
from tests.samples import SMALL_RUN, write_records
from tests.tickets import TOPICS, read_csv, tickets, write_csv

HOSTILE = [
    '=HYPERLINK("x") plastic',
    "<script>alert(1)</script> digits",
    "é\x01 money\nsecond line",
]


def train(folder, rows, **options):
    sheet = write_csv(folder / "tickets.csv", rows)
    options = {"cell": "linear", "label_column": "topic", "holdout_share": 0.2, **options}
    settings = casmas_tf.TrainSettings(tasks=sheet, run_dir=folder / "run", **options)
    return casmas_tf.run_train(settings)["tasks"]["tickets"]


def with_wrong_labels(rows):
    clear = [row for row in rows if "plastic" in row["text"]][:12]
    return [{**row, "topic": "pin"} if row in clear else row for row in rows], clear


@pytest.fixture(scope="module")
def home(once):
    return once("tickets", lambda folder: train(folder, with_wrong_labels(tickets(1500))[0]))


@pytest.fixture
def result(home):
    return json.loads((home / "run/result.json").read_text())["tasks"]["tickets"]


@pytest.fixture
def new_rows():
    texts = [*HOSTILE, "", "the old"]
    return [
        {"Ticket No": f"00{n}", "text": t, "label": "-5", "note": "@x"} for n, t in enumerate(texts)
    ]


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "jsonl"])
def test_the_sheet_keeps_every_column_and_adds_the_printed_answers(
    home, casmas, tmp_path, new_rows, suffix
):
    flags = [f"--model={home}/run", f"--input={write_csv(tmp_path / 'new.csv', new_rows)}"]
    output = tmp_path / f"answers.{suffix}"
    printed = [json.loads(line) for line in casmas("predict", *flags).splitlines()]
    said = casmas("predict", *flags, f"--output={output}", "--top_k=3", "--threshold=0.6")
    assert said == f"Wrote 5 rows to {output}, of which 2 are unsure.\n"

    if suffix == "xlsx":
        header, *cells = openpyxl.load_workbook(output).active.rows
        assert {cell.data_type for row in cells for cell in row} == {"s", "n", "b"}
        rows = [{h.value: c.value or "" for h, c in zip(header, r, strict=True)} for r in cells]
        rows[2]["text"] = openpyxl.utils.escape.unescape(rows[2]["text"])
    elif suffix == "csv":
        rows = read_csv(output)
        assert (rows[0]["text"][:2], rows[0]["note"]) == ("'=", "'@x")
        rows = [{key: value.removeprefix("'") for key, value in row.items()} for row in rows]
    else:
        rows = [json.loads(line) for line in output.read_text().splitlines()]
    assert list(rows[0]) == [
        *("Ticket No", "text", "input_label", "note", "label", "confidence", "unsure"),
        *("label_2", "confidence_2", "label_3", "confidence_3"),
    ]
    assert [row["label"] for row in rows[:3]] == ["card", "pin", "refund"]
    for row, given, answer in zip(rows, new_rows, printed, strict=True):
        assert list(row.values())[:4] == list(given.values())
        assert answer["Ticket No"] == given["Ticket No"]
        best = sorted(answer["probabilities"].items(), key=lambda entry: -entry[1])[:3]
        assert [(row[f"label{n}"], float(row[f"confidence{n}"])) for n in ("", "_2", "_3")] == best
        assert answer["confidence"] == best[0][1]
        assert (str(row["unsure"]) == "True") == (best[0][1] < 0.6)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("predict --input=new.csv --output=link.csv", "would overwrite the input"),
        ("evaluate --tasks=new.csv --output=new.csv", "would overwrite the input"),
        ("predict --input=other.csv --output=old.csv", "was trained on 'text'"),
        ("predict --input=long.jsonl --output=old.xlsx", "an xlsx cell holds 32,767"),
        ("predict --input=new.csv --output=old.txt", "a .csv, .xlsx or .jsonl file"),
        ("predict --input=new.csv --threshold=80", "from 0 to 1"),
    ],
)
def test_a_refusal_changes_no_file(home, casmas, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "link.csv").symlink_to(write_csv(tmp_path / "new.csv", tickets(5)))
    write_csv(tmp_path / "other.csv", [{"Ticket No": 1, "agent": "Ann"}])
    write_records(tmp_path / "long.jsonl", [{"text": "short"}, {"text": "long " * 7000}])
    for name in ("old.csv", "old.xlsx"):
        (tmp_path / name).write_text("last week's answers")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert message in casmas(*flags.split(), f"--model={home}/run", status=2)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_calibration_mends_an_unsure_network_inside_its_export_and_keeps_its_labels(tmp_path):
    options = {**SMALL_RUN, "cell": "gru", "retrain_epochs": 2, "learning_rate": 0.005}
    found = {}
    for name in ("raw", "calibrated"):
        train(tmp_path / name, tickets(1500), calibrate=name == "calibrated", **options)
        settings = casmas_tf.EvaluateSettings(
            model=tmp_path / name / "run", tasks=write_csv(tmp_path / "new.csv", tickets(1000, 1))
        )
        found[name] = casmas_tf.run_evaluate(settings)["tasks"]["new"]
    assert found["calibrated"]["confusion"] == found["raw"]["confusion"]
    assert found["calibrated"]["calibration_error"] < found["raw"]["calibration_error"] / 2


def test_the_calibration_error_and_the_thresholds_of_known_confidences():
    sure = np.repeat([0.98, 0.75, 0.5], 100)
    right = np.concatenate([np.arange(100) < hits for hits in (100, 85, 40)])
    assert confidence.calibration_error(sure, right) == pytest.approx((2 + 10 + 10) / 3)
    found = [confidence.threshold_for(wanted, sure, right) for wanted in (65, 74, 85, 92, 99)]
    assert found == [0.0, 0.501, 0.501, 0.751, None]  # The steps have 75, 92.5 and 100% right.
    assert 230 <= confidence.rows_needed(99, sure, right) / 3 <= 400  # 0.99 ** 230 is 0.1.
    assert confidence.rows_needed(90, sure[100:], right[100:]) is None


def test_one_confident_mistake_does_not_hide_the_thresholds_below_it():
    sure = np.linspace(0.99, 0.5, 1000)
    assert confidence.threshold_for(90, sure, np.arange(1000) % 25 > 0) == 0


@pytest.mark.parametrize("rows", [80, 800])
def test_an_offered_threshold_falls_short_at_most_one_time_in_ten(rows):
    """The confidences are even from 0.6 to 1 and calibrated, so 90% takes a threshold of 0.8."""
    generator = np.random.default_rng(0)
    sure = generator.uniform(0.6, 1, (300, rows))
    draws = zip(sure, generator.random(sure.shape) < sure, strict=True)
    offered = [one for draw in draws if (one := confidence.threshold_for(90, *draw)) is not None]
    assert len(offered) > 60 and np.sum(np.array(offered) < 0.8) <= 30


def test_the_table_tells_too_few_rows_from_an_accuracy_that_is_out_of_reach():
    _, few, short = showing.threshold_rows([{"wanted": 95, "rows_needed": 1200}, {"wanted": 99}])
    assert "too few rows: about 1,200" in few[1] and short[1] == "not reached"


def test_the_review_agrees_with_the_mistakes_that_evaluate_writes(home, result, casmas, tmp_path):
    output = tmp_path / "mistakes.csv"
    casmas("evaluate", f"--model={home}/run", f"--tasks={home}/tickets.csv", f"--output={output}")
    rows, review = read_csv(output), result["review"]
    assert len(rows) == round(result["examples"]["test"] * (1 - result["test"]["accuracy"] / 100))
    sheet = {row["Ticket No"]: row for row in read_csv(home / "tickets.csv")}
    for row in rows:
        own = sheet[row["Ticket No"]]
        assert (row["text"], row["label"].lstrip("'")) == (own["text"], own["topic"])
        assert int(row["line"]) == int(row["Ticket No"]) + 1 and row["label"] != row["predicted"]
    sure = [float(row["confidence"]) for row in rows]
    assert sure == sorted(sure, reverse=True)
    assert [one["id"] for one in review["mistakes"][:5]] == [one["Ticket No"] for one in rows[:5]]

    test = json.loads((home / "run/examples/tickets.json").read_text())["test"]
    expected = metrics.precision_recall_fscore_support(test["label"], test["predicted"])
    ours = [
        [one[key] for one in review["classes"]] for key in ("precision", "recall", "f1", "examples")
    ]
    np.testing.assert_allclose(ours, np.array(expected) * [[100], [100], [100], [1]])
    for one in review["thresholds"][:2]:
        answered = np.max(test["probabilities"], axis=1) >= one["threshold"]
        right = np.equal(test["label"], test["predicted"])[answered]
        assert (one["answered"], one["accuracy"]) == pytest.approx(
            (100 * answered.mean(), 100 * right.mean())
        )
        assert one["accuracy"] > one["wanted"] - 5


@pytest.mark.parametrize("words", [4, 150])
def test_more_labels_are_forecast_to_help_only_while_words_are_unseen(tmp_path, words):
    """A row's first word gives its topic, except in a fifth of the rows."""
    draws = np.random.default_rng(0).integers([words, 5, 2], size=[500, 3])
    rows = [
        {"text": f"{word * 7919:x}z {n}", "topic": "ab"[word % 2 if clean else luck]}
        for n, (word, clean, luck) in enumerate(draws)
    ]
    curve = train(tmp_path, rows)["review"]["learning_curve"]
    sizes, scores = zip(*curve["points"], strict=True)
    assert sizes[-1] == curve["rows"] and sizes[0] == sizes[-1] // 8
    gain = curve["doubled"] - curve["score"]
    assert (gain > 2.5 and scores[-1] > scores[0] + 10) if words > 4 else 0 <= gain < 1.5
    assert showing.forecast_text(curve) in (tmp_path / "run/report.html").read_text()


def test_the_wrong_training_labels_are_listed_first(result):
    planted = {row["Ticket No"] for row in with_wrong_labels(tickets(1500))[1]}
    listed = result["review"]["suspects"]["rows"]
    assert len(listed) >= 6
    assert all(
        row["id"] in planted and (row["label"], row["predicted"]) == ("pin", "card")
        for row in listed
    )


def test_evaluate_counts_unknown_labels_as_errors_and_apart(home, casmas, tmp_path):
    rows = tickets(300, 2, {**TOPICS, "loans": "borrow"})
    flags = [f"--model={home}/run", f"--tasks={write_csv(tmp_path / 'may.csv', rows)}"]
    task, new = (
        json.loads(casmas("evaluate", *flags, "--json"))["tasks"]["may"],
        [row for row in rows if row["topic"] == "loans"],
    )
    apart = task["new_classes"]
    assert apart["labels"] == {"loans": len(new)} and apart["old_examples"] == 300 - len(new)
    assert task["test"]["accuracy"] == pytest.approx(
        apart["old_test"]["accuracy"] * apart["old_examples"] / 300
    )
    printed = casmas("predict", flags[0], f"--input={tmp_path}/may.csv").splitlines()
    doubts = [-json.loads(line)["confidence"] for line in printed]
    expected = metrics.roc_auc_score([row in new for row in rows], doubts)
    assert apart["auc"] == pytest.approx(100 * expected) and expected > 0.8
    assert f"loans ({len(new)})" in casmas("evaluate", *flags)


def test_runs_with_different_test_rows_are_compared_on_those_that_they_share(
    home, casmas, tmp_path
):
    later = tickets(400, 3, {**TOPICS, "loans": "borrow"}, first=2000)
    train(tmp_path, [*later, *reversed(tickets(1500))])
    runs, right = [home / "run", tmp_path / "run"], []
    for run in runs:
        test = json.loads((run / "examples/tickets.json").read_text())["test"]
        sheet = read_csv(run.parent / "tickets.csv")
        columns = zip(test["row"], test["label"], test["predicted"], strict=True)
        right.append({(sheet[n - 2]["text"], label): label == guess for n, label, guess in columns})
    shared = right[0].keys() & right[1].keys()
    rows = json.loads(casmas("compare", *runs, "--json"))["tasks"]["tickets"]["comparison"]
    # The rows that the second sheet has gained leave the first one's test rows where they were.
    assert 200 < len(shared) == rows[0]["examples"] == len(right[0]) < len(right[1])
    assert sorted(row["own_examples"] for row in rows) == list(map(len, right))
    expected = [100 * np.mean([own[key] for key in shared]) for own in right]
    assert [row["score"] for row in rows] == pytest.approx(expected)
    assert f"{len(shared)} test examples that the runs share" in casmas("compare", *runs)

    released = shutil.copytree(runs[1], tmp_path / "released") / "examples/tickets.json"
    released.write_text(
        json.dumps({k: v for k, v in json.loads(released.read_text()).items() if k != "keys"})
    )
    assert "not every run has stored" in casmas("compare", runs[0], tmp_path / "released", status=2)
