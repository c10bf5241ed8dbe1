"""Captioning under continual and multi-task search."""

import json

import pytest

from casmas_tf import ContinualSettings, run_continual
from casmas_tf.settings import flag_text
from tests.clips import SMALL_CAPTIONER, feature_task, stories, write_features
from tests.samples import FLAGS, SMALL_SEARCH, write_cells

BRIEF = {**SMALL_SEARCH, **SMALL_CAPTIONER, "retrain_epochs": 2}


def test_exact_keeps_an_earlier_tasks_captions(tmp_path):
    tasks = [feature_task(tmp_path / "a"), feature_task(tmp_path / "b", seed=1)]
    cells = write_cells(tmp_path / "cells", a="tanh", b="tanh")
    run, settings = tmp_path / "run", {**SMALL_CAPTIONER, "nodes": 1, "retrain_epochs": 3}
    result = run_continual(
        ContinualSettings(tasks=tasks, run_dir=run, cells=cells, **settings), export=False
    )
    first, last = (json.loads((run / f"examples/step-{n}/a.json").read_text()) for n in (1, 2))
    assert first == last and len(set(first["test"]["caption"])) > 1
    assert result["backward_transfer"] == 0 and result["tasks"]["b"]["units"] > 8


@pytest.mark.slow
def test_exact_keeps_earlier_captions_through_other_features_and_another_kind(
    tmp_path, pets, casmas
):
    tasks = [feature_task(tmp_path / "a"), pets, feature_task(tmp_path / "b", seed=1, repeat=2)]
    cells = write_cells(
        tmp_path / "cells",
        a="tanh,0:relu,0:tanh",
        pets="relu,0:tanh,1:relu",
        b="tanh,0:sigmoid,1:tanh",
    )
    run, settings = tmp_path / "run", {**SMALL_CAPTIONER, "nodes": 3, "retrain_epochs": 4}
    result = run_continual(ContinualSettings(tasks=tasks, run_dir=run, cells=cells, **settings))
    first, last = (json.loads((run / f"examples/step-{n}/a.json").read_text()) for n in (1, 3))
    assert first == last and len(set(first["test"]["caption"])) > 1
    assert result["backward_transfer"] == 0 and result["tasks"]["b"]["units"] > 8
    (tmp_path / "clip.mp4").write_bytes(b"")
    error = casmas(
        "predict", f"--model={run}", "--task=a", f"--input={tmp_path}/clip.mp4", status=2
    )
    assert "trained on features that casmas did not extract" in error


@pytest.fixture
def didemo(tmp_path):
    """Each video is two clips, of three segments each."""
    clips, rows, features = list(stories(40)), [], {}
    for number, own in enumerate(zip(clips[::2], clips[1::2], strict=True)):
        features[f"v{number}"] = [
            colour for _, frames in own for colour in (frames[0], *frames[-2:])
        ]
        for (captions, _), times in zip(own, ([0, 2], [3, 5]), strict=True):
            rows.append(
                {"video": f"v{number}.mov", "description": captions[1], "times": [times] * 3}
            )
    write_features(tmp_path / "didemo/features", features)
    (tmp_path / "didemo/train_data.json").write_text(json.dumps(rows))
    return tmp_path / "didemo"


@pytest.mark.slow
def test_table_5_runs_on_clips_in_didemos_format(tmp_path, didemo, casmas):
    sources = [feature_task(tmp_path / "msrvtt"), feature_task(tmp_path / "msvd", seed=1)]
    small = {
        **BRIEF,
        "search_rounds": 1,
        "retrain_epochs": 1,
        "word_size": 8,
        "tasks": list(map(str, sources)),
    }
    printed = casmas(
        "search",
        f"--flagfile={FLAGS}/paper/table5.flags",
        *(flag_text(name, value) for name, value in small.items()),
        *(f"--transfer_to={didemo}", f"--run_dir={tmp_path}/run", "--json"),
    )
    result = json.loads(printed)
    rows = result["tasks"]["didemo"]["comparison"]
    assert [row["name"] for row in rows] == [
        "cell",
        "lstm",
        "msrvtt-cell",
        "msvd-cell",
        "didemo-cell",
        "nearest",
    ]
    assert {"reward/msrvtt", "reward/msvd"} <= set(result["search"]["history"][0])
