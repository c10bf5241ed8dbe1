"""Small generated captioning tasks: as features, and as video files with a tiny backbone."""

import json
import random

import numpy as np

COLOURS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}
SMALL_CAPTIONER = {
    "units": 8,
    "batch_size": 16,
    "learning_rate": 0.03,
    "dropout": 0.0,
    "retrain_epochs": 8,
    "max_frames": 4,
    "max_words": 6,
    "min_word_count": 1,
    "beam_size": 2,
}


def stories(count, seed=0):
    """Each clip shows one colour and then another: its captions, and its frames' colours."""
    generator = random.Random(seed)
    for _ in range(count):
        first, second = generator.sample(list(COLOURS), 2)
        frames = [COLOURS[first]] * generator.randint(1, 4) + [COLOURS[second]] * 3
        yield [f"It's {first}, then {second}.", f"{first} then {second}"] * 2, frames


def write_captions(path, captions):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [{"clip": clip, "caption": text} for clip, own in captions.items() for text in own]
    path.write_text(json.dumps(rows))
    return path


def write_features(folder, features):
    folder.mkdir(parents=True, exist_ok=True)
    for name, values in features.items():
        np.save(folder / f"{name}.npy", values)
    return folder


def feature_task(folder, count=40, seed=0, repeat=1):
    named = {f"c{number}": story for number, story in enumerate(stories(count, seed))}
    write_captions(folder / "captions.json", {name: own for name, (own, _) in named.items()})
    features = {name: np.tile(frames, repeat) / 255 for name, (_, frames) in named.items()}
    write_features(folder / "features", features)
    return folder


def write_video(path, colours, *, rate=2, size=(48, 32), rotation=0):
    import av

    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, av.open(file, "w", format="mp4") as container:
        stream = container.add_stream("mpeg4", rate=rate)
        stream.width, stream.height = size
        if rotation:
            stream.set_display_rotation(rotation)
        for colour in colours:
            pixels = np.full((*size[::-1], 3), colour, np.uint8)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(stream.encode())
    return path


def write_backbone(folder, scale=1.0, grid=0):
    """In TF Hub's form. It gives the mean colour of a picture, or of each place of a grid."""
    import tensorflow as tf

    model = tf.Module()
    model.scale = tf.Variable(scale)
    model.__call__ = tf.function(
        lambda pictures: (
            model.scale
            * (
                tf.image.resize(pictures, [grid] * 2, "area")
                if grid
                else tf.reduce_mean(pictures, [1, 2])
            )
        ),
        input_signature=[tf.TensorSpec([None, 16, 16, 3])],
    )
    tf.saved_model.save(model, str(folder))
    return str(folder)
