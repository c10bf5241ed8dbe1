"""From a folder of videos and a caption sheet to a served captioner."""

import csv
import json
import shutil

import numpy as np
import pytest
import tensorflow as tf

from casmas_tf import SearchSettings, read_video, run_search
from casmas_tf.kinds.captions.frames.stores import FileStore
from casmas_tf.reports.report import render_report
from tests.clips import SMALL_CAPTIONER, stories, write_backbone, write_video
from tests.manual import run_python
from tests.native import assert_servable, natively
from tests.samples import SMALL_SEARCH
from tests.servers import CLIENTS, ask, stand_in


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    home = tmp_path_factory.mktemp("captioning")
    rows = [("file", "caption"), ("broken.mp4", "red"), ("absent.mp4", "red")]
    for number, (captions, colours) in enumerate(stories(40)):
        write_video(home / f"colours/videos/-c{number}.mp4", colours)
        rows += [(f"-c{number}", caption) for caption in captions]
    (home / "colours/videos/broken.mp4").write_bytes(b"no video")
    with (home / "colours/sheet.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    settings = {**SMALL_SEARCH, **SMALL_CAPTIONER, "holdout_share": 0.2, "retrain_epochs": 15}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CASMAS_CACHE", str(home / "cache"))
        backbone = write_backbone(home / "backbone")
        run_search(
            SearchSettings(
                tasks=home / "colours", run_dir=home / "run", backbones=backbone, **settings
            )
        )
        yield home


@pytest.fixture(scope="module")
def trained(home):
    test = json.loads((home / "run/examples/colours.json").read_text())["test"]
    return dict(zip(test["clip"], test["caption"], strict=True))


@pytest.fixture(scope="module")
def features(home):
    return next((home / "cache/features").iterdir())


def test_it_learns_the_order_of_the_frames(home, trained):
    truths = {f"-c{number}": own[1] for number, (own, _) in enumerate(stories(40))}
    assert len(trained) == 6
    assert sum(text.removeprefix("it's ") == truths[clip] for clip, text in trained.items()) >= 5
    task = json.loads((home / "run/result.json").read_text())["tasks"]["colours"]
    assert task["test"]["cider"] > 2 * task["majority"]["cider"]
    means = [logs["validation_mean"] for logs in task["history"]]
    assert task["best_epoch"] == 1 + np.argmax(means)
    report = (home / "run/report.html").read_text()
    assert "Constant caption" in report and "by the mean of the metrics" in report


def test_alone_in_a_new_process_both_signatures_give_the_trained_captions(home, trained, features):
    store, export = FileStore(features), home / "run/export/colours/1"
    frames = [read_video(home / f"colours/videos/{clip}.mp4").frames for clip in trained]
    padded = np.full([len(trained), 9, 3], np.nan, np.float32)
    for row, clip, own in zip(padded, trained, frames, strict=True):
        row[: len(own)] = store.read(f"{clip}.mp4")
    pictures = np.array([own + [b""] * (9 - len(own)) for own in frames], object)
    lengths = np.array(list(map(len, frames)), np.int32)
    requests = {"serving_default": {"features": padded}, "frames": {"frames": pictures}}
    for answer in natively(export, [(k, {**v, "lengths": lengths}) for k, v in requests.items()]):
        assert list(map(bytes.decode, answer["caption"])) == list(trained.values())
    assert_servable(export)


@pytest.mark.parametrize("client", CLIENTS)
def test_the_example_clients_caption_a_video_file(home, trained, client, capsys):
    clip, caption = next(iter(trained.items()))
    with stand_in({"colours": home / "run/export/colours/1"}) as ports:
        answer = ask(client, ports, capsys, "colours", f"--video={home}/colours/videos/{clip}.mp4")
    assert answer["caption"] == caption


def test_the_manuals_example(home, trained, tmp_path, monkeypatch):
    clip, caption = next(iter(trained.items()))
    shutil.copy(home / f"colours/videos/{clip}.mp4", tmp_path / "holiday.mp4")
    shutil.copytree(home / "run/export/colours", tmp_path / "runs/clips/export/clips")
    monkeypatch.chdir(tmp_path)
    assert run_python("docs/kinds.md")["answer"]["caption"] == [caption]


def test_the_report_shows_captions_with_their_attention(home, trained):
    result = json.loads((home / "run/result.json").read_text())
    samples = result["tasks"]["colours"]["samples"]
    assert len(samples) == 6
    for sample in samples:
        assert sample["caption"] == trained[sample["clip"]]
        np.testing.assert_allclose(np.sum(sample["attention"], 1), [1] * len(sample["words"]), 0.01)
    samples[0].update(clip="<i>", caption="<i>", references=["<i>"])
    samples[0]["words"][0] = "<i>"
    page = render_report(result, [])
    assert "<i>" not in page and page.count("&lt;i&gt;") == 4
    assert page.count('<td title="') == sum(np.size(sample["attention"]) for sample in samples)


def test_the_export_refuses_what_it_cannot_caption(home):
    model = tf.saved_model.load(home / "run/export/colours/1")
    caption = model.signatures["serving_default"]
    for value, length, message in ((1.0, 0, "below 1"), (1.0, 3, "exceeds"), (np.nan, 2, "finite")):
        with pytest.raises(tf.errors.InvalidArgumentError, match=message):
            caption(features=tf.fill([1, 2, 3], value), lengths=tf.constant([length]))
    assert caption(features=tf.zeros([0, 2, 3]), lengths=tf.zeros([0], tf.int32))[
        "caption"
    ].shape == (0,)


def test_predict_takes_videos_and_features(home, trained, features, casmas):
    def predict(path, status=0):
        printed = casmas("predict", f"--model={home}/run", f"--input={path}", status=status)
        return (
            printed
            if status
            else {row["clip"]: row for row in map(json.loads, printed.splitlines())}
        )

    from_videos, from_features = predict(home / "colours/videos"), predict(features)
    for clip, caption in trained.items():
        assert (
            from_videos[f"{clip}.mp4"]["caption"]
            == from_features[f"{clip}.mp4"]["caption"]
            == caption
        )
    assert from_videos["broken.mp4"]["caption"] is None
    assert "broken.mp4 cannot be decoded" in predict(home / "colours/videos/broken.mp4", 2)
    np.save(home / "wide.npy", np.ones([2, 5]))
    assert "clip wide in" in (error := predict(home / "wide.npy", 2)) and "are 5 wide" in error


def test_evaluate_finds_the_same_test_clips(home, casmas, caplog):
    printed = casmas("evaluate", f"--model={home}/run", f"--tasks={home}/colours", "--json")
    expected = json.loads((home / "run/result.json").read_text())["tasks"]["colours"]
    for key in ("test", "majority"):
        assert json.loads(printed)["tasks"]["colours"][key] == pytest.approx(expected[key])


def test_compare_by_either_metric(home, casmas):
    task = json.loads((home / "run/result.json").read_text())["tasks"]["colours"]
    for metric in ("cider", "rouge_l"):
        result = json.loads(casmas("compare", home / "run", f"--metric={metric}", "--json"))
        scores = [row["score"] for row in result["tasks"]["colours"]["comparison"]]
        assert scores == pytest.approx(
            [own[0]["test"][metric] for own in task["trainings"].values()]
        )
    assert "cider or rouge_l" in casmas("compare", home / "run", "--metric=bleu4", status=2)
