"""From a folder of photos, through a model search, to a served ensemble."""

import io
import json
import random
import shutil

import numpy as np
import pytest
import tensorflow as tf
from PIL import Image, ImageOps

from casmas_tf import SearchSettings, run_search
from casmas_tf.kinds.captions.frames.photos import read_photo
from casmas_tf.kinds.captions.frames.videos import DamagedVideo
from casmas_tf.pictures.backbones import upright_pixels
from tests.clips import COLOURS, write_backbone
from tests.native import assert_servable, natively

ORIENTATION = 0x0112


def encoded(pixels, form="PNG", orientation=1, endian="<"):
    exif = Image.Exif()
    exif.endian, exif[ORIENTATION] = endian, orientation
    Image.fromarray(pixels).save(file := io.BytesIO(), form, exif=exif.tobytes())
    return file.getvalue()


def halves(top, bottom):
    return np.repeat(np.uint8([[COLOURS[top]] * 24, [COLOURS[bottom]] * 24]), 16, axis=0)


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """Only the grid tells "red over blue" from "blue over red". Odd photos lie on their side."""
    home, generator = tmp_path_factory.mktemp("photos"), random.Random(0)
    (images := home / "flags/Images").mkdir(parents=True)
    lines = ["cut.jpg#0\tred over red"]
    for number in range(60):
        top, bottom = generator.sample(list(COLOURS), 2)
        name = f"{top}_over_{bottom}-{number}.{'jpg' if number % 2 else 'png'}"
        stored = np.rot90(halves(top, bottom), number % 2)
        (images / name).write_bytes(encoded(stored, *(("JPEG", 6) if number % 2 else ())))
        lines += [f"{name}#{copy}\t{top} over {bottom} ." for copy in range(3)]
    (images / "cut.jpg").write_bytes((images / name).read_bytes()[:-30])
    (home / "flags/Flickr8k.token.txt").write_text("\n".join(lines))
    small = {"units": 8, "nodes": 1, "learning_rate": 0.03, "dropout": 0.0, "max_words": 5}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CASMAS_CACHE", str(home / "cache"))
        run_search(
            SearchSettings(
                tasks=home / "flags",
                run_dir=home / "run",
                backbones=write_backbone(home / "backbone", grid=2),
                baselines="linear",
                trials=1,
                retrain_epochs=10,
                holdout_share=0.2,
                **small,
            )
        )
        yield home


@pytest.fixture(scope="module")
def task(home):
    return json.loads((home / "run/result.json").read_text())["tasks"]["flags"]


@pytest.fixture(scope="module")
def trained(home):
    test = json.loads((home / "run/examples/flags.json").read_text())["test"]
    return dict(zip(test["clip"], test["caption"], strict=True))


def test_the_network_sees_what_the_linear_path_and_the_nearest_photos_cannot(task, trained):
    assert sum(task["examples"].values()) == 60
    assert trained == {name: name.split("-")[0].replace("_", " ") for name in trained}
    network, linear = task["members"]
    assert network["weight"] > linear["weight"] and linear["cell"] == "linear"
    own, *others = task["comparison"]
    assert [row["name"] for row in others] == ["linear", "nearest"]
    assert all(task["majority"]["cider"] < row["score"] < own["score"] for row in others)
    assert task["variety"]["captions"] == len(set(trained.values())) > 2


def test_the_cpp_loader_captions_the_files_bytes(home, trained):
    assert {name[-3:] for name in trained} == {"jpg", "png"}
    files = np.array([[(home / "flags/Images" / name).read_bytes()] for name in trained], object)
    request = {"frames": files, "lengths": np.ones(len(files), np.int32)}
    (answer,) = natively(export := home / "run/export/flags/1", [("frames", request)])
    assert list(map(bytes.decode, answer["caption"])) == list(trained.values())
    assert_servable(export)


def test_predict_names_the_damaged_photo_and_goes_on(home, trained, casmas):
    printed = casmas("predict", f"--model={home}/run", f"--input={home}/flags/Images")
    rows = {row["clip"]: row for row in map(json.loads, printed.splitlines())}
    assert {name: rows[name]["caption"] for name in trained} == trained
    assert "cut.jpg cannot be decoded" in rows["cut.jpg"]["error"]


def test_explain_shows_the_grid_from_the_export_alone(home, trained, tmp_path, casmas):
    name, caption = next(iter(trained.items()))
    shutil.copytree(home / "run/export/flags/1", tmp_path / "model")
    given = (f"--model={tmp_path}/model", f"--input={home}/flags/Images/{name}")
    printed = casmas("explain", *given, f"--html={tmp_path}/page.html")
    assert f"{name}: {caption}" in printed and "Most (row, column)" in printed
    page = (tmp_path / "page.html").read_text()
    assert page.count("data:image/jpeg") == 3 and page.count("<i title=") == 3 * 4


@pytest.mark.parametrize(("form", "endian"), [("PNG", "<"), ("JPEG", ">")])
def test_every_orientation_is_turned_as_pillow_turns_it(form, endian):
    pixels = np.repeat(np.repeat(np.uint8(np.arange(6).reshape(2, 3) * 40), 8, 0), 8, 1)
    for orientation in range(1, 9):
        content = encoded(pixels, form, orientation, endian)
        expected = ImageOps.exif_transpose(Image.open(io.BytesIO(content))).convert("RGB")
        np.testing.assert_allclose(upright_pixels(tf.constant(content)), expected, atol=3)


def test_other_formats_become_upright_pngs_and_other_files_are_refused(tmp_path):
    (tmp_path / "a.webp").write_bytes(encoded(halves("red", "blue"), "WEBP", 6))
    assert tf.io.decode_png(read_photo(tmp_path / "a.webp")).shape == (24, 32, 3)
    (tmp_path / "b.jpg").write_text("<html>Not found</html>")
    with pytest.raises(DamagedVideo, match=r"b\.jpg cannot be decoded: it is not an image"):
        read_photo(tmp_path / "b.jpg")
