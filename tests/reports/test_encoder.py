"""What a run says of its pretrained encoder, and of the members that read it."""

import hashlib
import json
from types import SimpleNamespace

import pytest

from casmas_tf import SearchSettings, TextClassifier, TrainSettings, UserError
from casmas_tf.cli import summaries
from casmas_tf.data.sources import Source
from casmas_tf.kinds.registry import load_data
from casmas_tf.kinds.text.review.record import review_results
from casmas_tf.planning import embeddings
from casmas_tf.reports import models, searches
from casmas_tf.reports.headlines import headlines
from casmas_tf.running import outputs
from casmas_tf.running.task_building import new_task
from tests.estimators.rows import LABELS, TEXTS


@pytest.fixture
def result(encoder_run):
    return json.loads((encoder_run / "result.json").read_text())


def test_the_result_and_the_report_identify_the_encoder(encoder_run, tiny_encoder, result):
    digest = hashlib.sha256((tiny_encoder / "model.safetensors").read_bytes()).hexdigest()
    expected = {"name": str(tiny_encoder), "revision": "", "sha256": digest}
    assert result["tasks"]["order"]["encoder"] == expected
    assert digest in (encoder_run / "report.html").read_text()


def test_each_sort_of_member_is_named_and_counted_apart(result):
    trials = result["search"]["trials"]
    names = [models.member_name(trial) for trial in trials]
    assert names[:3] == ["Linear path", "Head 1 (linear)", "Head 2 (4,000 random features)"]
    assert any("(2 trained layers, 4 heads, 24 units, pairs apart)" in name for name in names)
    assert any(name.endswith("(on the encoder's states)") for name in names)
    assert "2 networks, 2 heads on the frozen encoder and " in searches.summary(result["search"])
    alone = [models.is_linear_alone({"members": [{**one, "weight": 1}]}) for one in trials]
    assert alone == [True] + [False] * (len(trials) - 1)


@pytest.mark.parametrize(
    ("leads", "tone", "title"),
    [
        ({"linear": 9, "frozen": 9}, "good", "beat linear and frozen"),
        ({"linear": 9, "frozen": 1}, "plain", "beat linear, but not clearly frozen"),
        ({"linear": 9, "frozen": -9}, "bad", "frozen did better"),
        ({"linear": 9, "lstm": 9}, "plain", "was not compared with frozen"),
    ],
)
def test_the_verdict_is_good_only_if_the_model_beats_linear_and_frozen(result, leads, tone, title):
    task = result["tasks"]["order"]
    task["test_interval"]["accuracy"] = [98, 100]
    task["members"] = [{**trial, "weight": 1} for trial in result["search"]["trials"]]
    for row, (name, lead) in zip(task["comparison"][1:], leads.items(), strict=True):
        row["name"] = name
        row["lead"].update(value=lead, significant=abs(lead) > 5, identical=False)
    (headline,) = headlines(result)
    assert headline.tone == tone and title in headline.title


def test_with_few_rows_the_thresholds_rest_on_all_that_were_cross_validated(
    tiny_encoder, pets, tmp_path
):
    settings = TrainSettings(tasks=pets, cell="frozen", embeddings=tiny_encoder, run_dir="unused")
    task = new_task(load_data(Source.parse(str(pets)), settings), "frozen", settings)
    task.members[0].fit(task)
    outputs.score(task, examples := tmp_path / "examples.json")
    review = review_results(task, json.loads(examples.read_text()))
    assert review["held_out"] == task.size("train") + task.size("validation")


def test_an_encoder_that_cannot_be_had_is_a_warning_and_a_note(monkeypatch, tmp_path):
    def unreachable(name):
        raise UserError(f"Cannot download {name}.")

    monkeypatch.setattr(embeddings, "find_backbone", unreachable)
    model = TextClassifier(embeddings="auto", trials=1, max_weights=300, verbose=False)
    monkeypatch.setattr(
        embeddings, "default_for", lambda _: SimpleNamespace(name="x", least_weights=0)
    )
    with pytest.warns(UserWarning, match="encoder could not be had"):
        model.fit(TEXTS, LABELS)
    assert "encoder could not be had" in model.report_
    result = json.loads((model.save(tmp_path) / "result.json").read_text())
    printed = summaries.of_run(result, SearchSettings(tasks="unused", run_dir=tmp_path))
    assert "Note: The pretrained encoder could not be had" in "\n".join(printed)
