"""Fits what a user might pick instead of casmas, in the same time. `model_search.py` runs this.

    python benchmarks/peers.py fasttext FOLDER --seconds=240

FOLDER holds train.jsonl, validation.jsonl and test.jsonl, with `text` and `label`. The script
prints the test accuracy. It needs an environment of its own:

    python -m venv peers
    peers/bin/pip install autokeras tensorflow-cpu tensorboard fasttext-wheel
"""

import argparse
import json
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

Split = tuple[list[str], list[int]]


def fasttext_answers(splits: dict[str, Split], seconds: float, scratch: Path) -> list[int]:
    """fastText tunes its own settings on the validation split."""
    import fasttext

    for name in ("train", "validation"):
        lines = (f"__label__{label} {text}\n" for text, label in zip(*splits[name], strict=True))
        (scratch / name).write_text("".join(lines), encoding="utf-8")
    model = fasttext.train_supervised(
        str(scratch / "train"),
        autotuneValidationFile=str(scratch / "validation"),
        autotuneDuration=int(seconds),
        dim=100,  # Its default. Left to tune this too, it tries models of more than 20 GB.
        thread=2,
        verbose=0,
    )
    return [int(best[0].removeprefix("__label__")) for best in model.predict(splits["test"][0])[0]]


def autokeras_answers(splits: dict[str, Split], seconds: float, scratch: Path) -> list[int]:
    """AutoKeras has no time limit, so a callback ends its search after the epoch that passes it."""
    import autokeras
    import keras

    end = time.monotonic() + seconds
    search = autokeras.TextClassifier(max_trials=1000, directory=scratch, seed=0)

    class Deadline(keras.callbacks.Callback):
        def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
            if time.monotonic() > end:
                self.model.stop_training, search.tuner.oracle.max_trials = True, 1

    train, validation, test = (tuple(map(np.array, split)) for split in splits.values())
    # Given early stopping, it keeps the best trial's best epoch, and does not train it again.
    callbacks = [keras.callbacks.EarlyStopping(patience=3), Deadline()]
    search.fit(*train, validation_data=validation, callbacks=callbacks, verbose=0)
    return search.predict(test[0], verbose=0).astype(float).astype(int).ravel().tolist()


PEERS = {"fasttext": fasttext_answers, "autokeras": autokeras_answers}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, required=True)
    given, splits, numbers = parser.parse_args(), dict[str, Split](), dict[str, int]()
    for name in ("train", "validation", "test"):
        with (given.folder / f"{name}.jsonl").open(encoding="utf-8") as lines:
            rows = list(map(json.loads, lines))
        labels = [numbers.setdefault(row["label"], len(numbers)) for row in rows]
        splits[name] = [row["text"] for row in rows], labels
    with tempfile.TemporaryDirectory() as scratch:
        answers = PEERS[given.peer](splits, given.seconds, Path(scratch))
    print(100 * np.mean(np.equal(answers, splits["test"][1])))


if __name__ == "__main__":
    main()
