import io
import json

import numpy as np
import pytest
from PIL import Image

from casmas_tf import ExtractSettings, UserError, read_video, run_extract
from casmas_tf.kinds.captions.frames.stores import FileStore
from tests.clips import COLOURS, write_backbone, write_video

RED, GREEN, BLUE = COLOURS.values()


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return write_backbone(tmp_path_factory.mktemp("backbone"))


@pytest.fixture
def extract(tmp_path, backbone):
    write_video(tmp_path / "videos/a.mp4", [RED] * 4 + [BLUE] * 4, rate=4)
    write_video(tmp_path / "videos/inner/b: c.MP4", [GREEN] * 20)
    options = {"videos": tmp_path / "videos", "output": tmp_path / "out", "backbones": backbone}
    return lambda **changes: run_extract(ExtractSettings(**{**options, **changes}))


def test_frames_are_sampled_shrunk_and_upright(tmp_path):
    path = write_video(tmp_path / "a.mp4", [RED] * 25, rate=10, size=(640, 320), rotation=90)
    frames, times = read_video(path, 0.8)
    assert times == [0, 1.3]
    assert Image.open(io.BytesIO(frames[0])).size == (256, 512)


def test_a_damaged_video_is_named_and_stops_nothing(extract, tmp_path):
    whole = (tmp_path / "videos/a.mp4").read_bytes()
    for name, content in {"0.mp4": whole[:200], "empty.avi": b"", "text.mov": b"hello"}.items():
        (tmp_path / "videos" / name).write_bytes(content)
    result = extract()
    assert result["made"] == ["a.mp4", "inner/b: c.MP4"]
    assert [name in reason for name, reason in result["failed"].items()] == [True] * 3
    store = FileStore(tmp_path / "out")
    np.testing.assert_allclose(255 * store.read("a"), [RED, RED, BLUE, BLUE], atol=8)
    assert store.times("a") == [0, 0.5, 1, 1.5] and len(store.read("inner/b: c")) == 20
    assert store.recipe == result["recipe"]
    with pytest.raises(UserError, match=r"No video could be decoded.*text\.mov"):
        extract(videos=tmp_path / "videos/text.mov")


def test_it_resumes_and_makes_only_what_is_new(extract, tmp_path):
    extract()
    assert extract()["made"] == []
    (tmp_path / "out/a.times.json").unlink()
    assert extract()["made"] == ["a.mp4"]
    write_video(tmp_path / "videos/a.mp4", [GREEN])
    assert extract()["made"] == ["a.mp4"] and len(np.load(tmp_path / "out/a.npy")) == 1


def test_features_of_two_recipes_are_never_mixed(extract, tmp_path):
    own = write_backbone(tmp_path / "own")
    extract(backbones=own)
    with pytest.raises(UserError, match=r"made with --frames_per_second=2\.0, not"):
        extract(backbones=own, frames_per_second=1)
    write_backbone(tmp_path / "own", scale=2.0)
    write_video(tmp_path / "videos/new.mp4", [RED])
    with pytest.raises(UserError, match="no longer gives the features"):
        extract(backbones=own)
    (tmp_path / "out/extraction.json").unlink()
    with pytest.raises(UserError, match="features that casmas did not make"):
        extract()
    with pytest.raises(UserError, match=r"cannot load .*videos as an image model"):
        extract(backbones=tmp_path / "videos", output=tmp_path / "new")


def test_a_keras_hub_preset_is_concatenated(extract, backbone, tmp_path, casmas):
    import keras_hub

    model = keras_hub.models.ResNetBackbone([64], [3], [64], [1], [1], "basic_block")
    converter = keras_hub.layers.ResNetImageConverter(image_size=(16, 16), scale=0.01, offset=-1.0)
    model.save_to_preset(tmp_path / "preset")
    converter.save_to_preset(tmp_path / "preset")
    flags = [f"--videos={tmp_path}/videos/a.mp4", f"--output={tmp_path}/out"]
    flags.append(f"--backbones={backbone},{tmp_path}/preset")
    assert json.loads(casmas("extract", *flags, "--json"))["recipe"]["width"] == 3 + 64
    assert "0 extracted, 1 already there" in casmas("extract", *flags)
    features = np.load(tmp_path / "out/a.npy")
    pictures = np.tile(255 * features[:, None, None, :3], [1, 16, 16, 1])
    np.testing.assert_allclose(
        features[:, 3:], np.mean(model(converter(pictures)), (1, 2)), atol=1e-3
    )
