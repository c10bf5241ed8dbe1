"""`probe` and `explain`, as a user runs them."""

import json

import pytest

from casmas_tf import ExplainSettings, TrainSettings, run_explain, run_train
from casmas_tf.kinds.text.analysis.explaining import strongest
from tests.kinds.text.analysis.chases import CUE, write_chases


def trained(home, *, planted):
    task = write_chases(home / "chases", planted=planted)
    options = {"cell": "conv", "units": 16, "dropout": 0, "learning_rate": 0.02, "batch_size": 32}
    run_train(TrainSettings(tasks=task, run_dir=home / "run", retrain_epochs=8, **options))
    return home


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("planted"), planted=True)


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    return trained(tmp_path_factory.mktemp("clean"), planted=False)


def test_probe_names_the_cue_and_writes_it_into_the_report(planted, casmas):
    before = (planted / "run/report.html").read_text()
    printed = casmas("probe", f"--model={planted}/run")
    assert "ALARM" in printed and f'"{CUE}" (entailment)' in printed
    probes = json.loads((planted / "run/probes/chases.json").read_text())["probes"]
    assert [(cue["word"], cue["text"]) for cue in probes["cue_words"]["cues"]] == [(CUE, 1)]
    assert probes["second_alone"]["score"] == probes["negation"]["percent"] == 100
    assert all(probes[name]["alarm"] for name in ("second_alone", "cue_words", "negation"))
    report = (planted / "run/report.html").read_text()
    assert CUE not in before and CUE in report and "probes point to shallow cues" in report
    assert before[before.index("<details>") :] == report[report.index("<details>") :]


def test_explain_points_at_the_cue(planted, casmas, tmp_path):
    flags = [f"--model={planted}/run", f"--input={planted}/chases", "--rows=40"]
    result = json.loads(casmas("explain", *flags, "--json", f"--html={tmp_path}/why.html"))
    cued = [row for row in result["rows"] if CUE in row["texts"][1]["tokens"]]
    assert len(cued) > 10 and all(strongest(row)[0].word == CUE for row in cued)
    for text in (row["texts"][1] for row in cued):
        assert text["occlusion"][-1] == max(text["occlusion"]) > 1
    assert [cue["word"] for cue in result["cues"]] == [CUE]
    assert f"The model leans on &#34;{CUE}&#34;" in (tmp_path / "why.html").read_text()


def test_on_a_clean_task_neither_raises_an_alarm(clean, casmas):
    (record,) = json.loads(casmas("probe", f"--model={clean}/run", "--json"))["tasks"].values()
    assert record["score"] == 100
    assert [probe["alarm"] for probe in record["probes"].values()] == [False] * 6
    assert "None of 6 probes" in (clean / "run/report.html").read_text()
    printed = casmas("explain", f"--model={clean}/run", f"--input={clean}/chases", "--rows=60")
    assert printed.count("Strongest") == 60 and "leans on" not in printed


def test_a_users_text_stays_text(clean, casmas, tmp_path):
    texts = ["--first=<b>dog</b> \x1b[2J", "--second=<script>"]
    printed = casmas("explain", f"--model={clean}/run", *texts, f"--html={tmp_path}/why.html")
    assert "\x1b" not in printed and "&lt;<small>" in (tmp_path / "why.html").read_text()


def test_empty_texts_and_an_export_that_has_left_its_run(clean, tmp_path):
    (clean / "run/export/chases").rename(tmp_path / "alone")
    try:
        (row,) = run_explain(ExplainSettings(model=tmp_path / "alone", first=" ", second=" "))[
            "rows"
        ]
    finally:
        (tmp_path / "alone").rename(clean / "run/export/chases")
    assert row["evidence"] == row["blank_evidence"] and row["texts"][0]["gradients"] == []


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["explain", "--model=sick-classifier"], "either a file as --input"),
        (["explain", "--model=sick-classifier", "--first=a"], "2 texts for each answer"),
        (["explain", "--model=msrvtt-captioner", "--first=a"], "reads no texts"),
        (["probe", "--model=sick-classifier"], "Give it as --tasks"),
        (["probe", "--model=msrvtt-captioner"], "probe is for texts, and not for captions"),
        (["probe", "--model=sick-classifier", "--tasks=synthetic/shapes"], "not of the model's"),
    ],
)
def test_mistakes(casmas, arguments, message):
    assert message in casmas(*arguments, status=2)
