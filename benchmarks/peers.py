"""Fits what a user might pick instead of casmas, in the same time, for other benchmarks.

    python benchmarks/peers.py fasttext FOLDER --seconds=240

FOLDER holds train.jsonl, validation.jsonl and test.jsonl, with `label` and `text`, or `first` and
`second`. The script prints the test accuracy. It needs an environment of its own:

    python -m venv peers
    peers/bin/pip install autokeras tensorflow-cpu tensorboard fasttext-wheel setfit
"""

import argparse
import json
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Split = tuple[list[str], list[int]]

_BETWEEN = " [SEP] "  # It joins the texts of a pair.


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


def regression_answers(splits: dict[str, Split], features: Callable[[list[str]], Any]) -> list[int]:
    """Chooses the penalty on the validation split, and then learns that split too."""
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import log_loss

    (train, labels), (held, held_labels), (test, _) = splits.values()
    rows, size = features([*train, *held]), len(train)

    def loss(c: float) -> float:
        model = LogisticRegression(C=c, max_iter=400, tol=1e-3).fit(rows[:size], labels)
        return log_loss(held_labels, model.predict_proba(rows[size:]), labels=model.classes_)

    best = LogisticRegression(C=min((0.3, 2, 15, 100), key=loss), max_iter=400, tol=1e-3)
    return best.fit(rows, labels + held_labels).predict(features(test)).tolist()


def pair_terms(pair: str) -> list[str]:
    """Returns the terms of a pair of texts for TF-IDF.

    A word is marked with whether the first text has it, and whether the second has. Each text adds
    one more term for every fifth of its words that the other text has too.
    """
    a, b = (set(re.findall(r"\w+", text.lower())) for text in pair.split(_BETWEEN))
    words = [f"{word in a} {word in b} {word}" for word in a | b]
    shares = [round(5 * len(a & b) / max(len(own), 1)) for own in (a, b)]
    return [*words, *(f"{side} {k}" for side, share in enumerate(shares) for k in range(share))]


def tfidf_answers(splits: dict[str, Split], *_: Any) -> list[int]:
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_union

    texts = splits["train"][0]
    if _BETWEEN in texts[0]:
        return regression_answers(splits, TfidfVectorizer(analyzer=pair_terms).fit(texts).transform)
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    letters = TfidfVectorizer(analyzer="char_wb", ngram_range=(1, 5), sublinear_tf=True, min_df=2)
    return regression_answers(splits, make_union(words, letters).fit(texts).transform)


def sentence_vector_answers(splits: dict[str, Split], *_: Any, model: str) -> list[int]:
    from sentence_transformers import SentenceTransformer

    encoder = SentenceTransformer(model, device="cpu")

    def features(texts: list[str]) -> np.ndarray:
        sides = zip(*(text.split(_BETWEEN) for text in texts), strict=False)
        a, *others = (encoder.encode(list(side), normalize_embeddings=True) for side in sides)
        return np.hstack([a, *(part for b in others for part in (b, abs(a - b), 10 * a * b))])

    return regression_answers(splits, features)


def setfit_answers(
    splits: dict[str, Split], seconds: float, scratch: Path, model: str
) -> list[int]:
    """SetFit has no time limit. Its steps alone get the seconds, and its loading is free.

    Its head is logistic regression too. The default penalty underfits unit vectors, so it is tuned.
    """
    from datasets import Dataset
    from setfit import SetFitModel, Trainer, TrainingArguments

    texts, labels = (splits["train"][part] + splits["validation"][part] for part in (0, 1))

    def trained(steps: int, rows: slice) -> Any:
        fitted = SetFitModel.from_pretrained(model, device="cpu")
        options: dict[str, Any] = {"save_strategy": "no", "report_to": "none", "num_iterations": 20}
        arguments = TrainingArguments(output_dir=str(scratch), max_steps=steps, **options)
        data = Dataset.from_dict({"text": texts[rows], "label": labels[rows]})
        Trainer(model=fitted, args=arguments, train_dataset=data).train()
        return fitted

    def timed(steps: int) -> float:
        began = time.monotonic()
        trained(steps, slice(None, None, max(len(texts) // 100, 1)))
        return time.monotonic() - began

    _warm_up, short, long = map(timed, (2, 2, 32))
    steps = int(30 * seconds / (long - short))
    return regression_answers(splits, trained(steps, slice(None)).encode)


PEERS: dict[str, Callable[..., list[int]]] = {
    "fasttext": fasttext_answers,
    "autokeras": autokeras_answers,
    "tfidf": tfidf_answers,
    "sentence_vectors": sentence_vector_answers,
    "setfit": setfit_answers,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--model", help="The encoder, for sentence_vectors and setfit.")
    given, splits, numbers = parser.parse_args(), dict[str, Split](), dict[str, int]()
    for name in ("train", "validation", "test"):
        with (given.folder / f"{name}.jsonl").open(encoding="utf-8") as lines:
            rows = list(map(json.loads, lines))
        labels = [numbers.setdefault(row["label"], len(numbers)) for row in rows]
        texts = [row.get("text") or _BETWEEN.join([row["first"], row["second"]]) for row in rows]
        splits[name] = texts, labels
    options = {"model": given.model} if given.peer in ("sentence_vectors", "setfit") else {}
    with tempfile.TemporaryDirectory() as scratch:
        answers = PEERS[given.peer](splits, given.seconds, Path(scratch), **options)
    print(100 * np.mean(np.equal(answers, splits["test"][1])))


if __name__ == "__main__":
    main()
