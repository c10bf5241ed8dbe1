"""Times exported models on their tasks' test examples, in a session as TF Serving runs them.

    python benchmarks/serving.py --models=sick-classifier,msrvtt-captioner \
        --tasks=DATA/sick,DATA/msrvtt

There is no network, and no queue in front of the session.
"""

import contextlib
import itertools
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from absl import app, flags
from tables import print_table

from casmas_tf.data.dataset import Dataset
from casmas_tf.data.sources import Source
from casmas_tf.export.cards import import_required
from casmas_tf.export.models import ExportedModel
from casmas_tf.export.timing import served
from casmas_tf.kinds.captions.data.splits import CaptionData, clip_frames
from casmas_tf.kinds.registry import kind_named, reload_data
from casmas_tf.planning.model_lookup import find_model
from casmas_tf.products import rebuilding
from casmas_tf.settings import ModelChoice

FLAGS = flags.FLAGS
flags.DEFINE_list("models", None, "Zoo names or runs, of texts, pairs or captions.", required=True)
flags.DEFINE_list("tasks", None, "The data of each.", required=True)
flags.DEFINE_list("batch_sizes", ["1", "32", "256"], "Rows in a request.")
flags.DEFINE_bool("anew", False, "Also time each model's weights in today's graph, by turns.")
flags.DEFINE_float("seconds", 8, "How long each batch size is timed.")


def requests(data: Dataset, size: int) -> Iterator[dict[str, Any]]:
    """Twenty batches or all the test split, whichever is more."""
    examples: Any = itertools.cycle(data.splits["test"])
    for _ in range(max(20, len(data.splits["test"]) // size)):
        batch = list(itertools.islice(examples, size))
        if isinstance(data, CaptionData):
            frames = [clip_frames(data.store, clip) for clip in batch]
            features = tf.keras.utils.pad_sequences(frames, dtype="float32", padding="post")
            yield {"features": features, "lengths": list(map(len, frames))}
        else:
            sides = list(zip(*(example.texts for example in batch), strict=True))
            yield dict(
                zip(("first", "second") if len(sides) > 1 else ("text",), sides, strict=True)
            )


def rows(model: ExportedModel, task: str) -> Iterator[list[str]]:
    data = reload_data(Source.parse(task), kind_named(model.card["kind"]).description_of(model))
    import_required(model.card)
    with contextlib.ExitStack() as stack:
        paths = {f"{model.name}/{model.path.name}": model.path}
        if FLAGS.anew:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
            paths["exported anew"] = folder / "model"
            rebuilding.export_anew(model, folder / "model")
        timers = [stack.enter_context(served(path)).seconds for path in paths.values()]
        for size in map(int, FLAGS.batch_sizes):
            batches, turns = itertools.cycle(requests(data, size)), list[list[float]]()
            while np.sum(turns[1:]) < FLAGS.seconds * len(timers):  # The first is the warm-up.
                batch = next(batches)
                turns.append([seconds(batch) for seconds in timers])
            for name, times in zip(paths, np.transpose(turns[1:]), strict=True):
                latencies = (f"{1000 * value:.2f} ms" for value in np.percentile(times, [50, 95]))
                yield [name, str(size), *latencies, f"{size / times.mean():,.0f}"]


def main(_: Sequence[str]) -> None:
    models = [find_model(ModelChoice(model=name)) for name in FLAGS.models]
    table = [row for pair in zip(models, FLAGS.tasks, strict=True) for row in rows(*pair)]
    print_table(["Model", "Batch", "Median", "95th percentile", "Examples a second"], table)


if __name__ == "__main__":
    app.run(main)
