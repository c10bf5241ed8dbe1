import io

import av
import keras
import numpy as np
import pytest
from PIL import Image

from casmas_tf import read_video
from casmas_tf.pictures.backbones import FrameEncoder

CORNERS = {"R": (200, 40, 40), "G": (40, 200, 40), "B": (40, 40, 200), "W": (255, 255, 255)}
PICTURE = np.reshape(list(CORNERS.values()), [2, 2, 3]).repeat(32, 0).repeat(32, 1)


def corners_of(path, pixels, prepare):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", rate=2, width=64, height=64, options={"qp": "0"})
        frame = prepare(stream, av.VideoFrame.from_ndarray(pixels.astype(np.uint8)))
        container.mux([*stream.encode(frame), *stream.encode()])
    shown = np.array(Image.open(io.BytesIO(read_video(path).frames[0])), int)
    return shown[16::32, 16::32].reshape(4, 3)


@pytest.mark.parametrize(
    ("degrees", "flips", "order"),
    [
        (0, {"hflip": True}, "GRWB"),
        (0, {"vflip": True}, "BWRG"),
        (90, {}, "GWRB"),
        (90, {"hflip": True}, "WGBR"),
    ],
)
def test_a_clip_is_shown_as_a_player_would_show_it(tmp_path, degrees, flips, order):
    def prepare(stream, frame):
        stream.set_display_rotation(degrees, **flips)
        return frame

    found = corners_of(tmp_path / "a.mp4", PICTURE, prepare)
    np.testing.assert_allclose(found, [CORNERS[name] for name in order], atol=12)


# BT.2408 puts white at 58% of the PQ signal and at 75% of HLG, and an 18% grey at 38% of both.
@pytest.mark.parametrize(("curve", "white"), [(16, 0.58), (18, 0.75)])
def test_hdr_white_becomes_white(tmp_path, curve, white):
    def prepare(stream, frame):
        stream.codec_context.color_trc = frame.color_trc = curve
        return frame

    levels = np.array([[white, 0.38], [0, 1]]).repeat(32, 0).repeat(32, 1)[..., None].repeat(3, 2)
    found = corners_of(tmp_path / "a.mp4", np.round(255 * levels), prepare)
    np.testing.assert_allclose(found[:, 0], [255, 108, 0, 255], atol=8)


def test_a_preset_folder_with_only_a_backbone(tmp_path):
    import keras_hub

    keras.utils.set_random_seed(0)
    sizes = {"stackwise_num_repeats": [1], "stackwise_num_filters": [4], "image_shape": (32, 32, 3)}
    keras_hub.models.VGGBackbone(**sizes).save_to_preset(str(tmp_path))
    assert FrameEncoder([str(tmp_path)]).width == 4
