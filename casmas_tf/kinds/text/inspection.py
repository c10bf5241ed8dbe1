"""What `casmas inspect` finds in a text task."""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from casmas_tf.backbone.choosing import default_for
from casmas_tf.data.holdout import content_key
from casmas_tf.data.words import CLOSING, OPENING, words_of
from casmas_tf.kinds.text.data.examples import Example, ExampleFile
from casmas_tf.kinds.text.data.notes import label_notes
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.wording import length_summary
from casmas_tf.settings import InspectSettings
from casmas_tf.settings.model import AUTO

_ROWS_NAMED = 20
_TEXTS_A_CALL = 20_000


def inspect_texts(data: TextData, settings: InspectSettings) -> dict[str, Any]:
    """Returns the splits, labels, overlaps, text lengths and files of a task."""
    scores = {
        s: [float(p.label) for p in own] for s, own in data.splits.items() if not data.classes
    }
    training = data.splits["train"]
    if settings.embeddings == AUTO:
        default = default_for([[text for example in training for text in example.texts]])
        settings = dataclasses.replace(settings, embeddings=default.name)
    sides = {
        "text" if data.form == "single" else "first": [pair.first for pair in training],
        "second": [text for pair in training for text in pair.texts[1:]],
    }
    return {
        "form": data.form,
        "metric": data.target.metric,
        "examples": data.sizes,
        "origins": dict(data.origins),
        "labels": {split: data.class_sizes(split) for split in data.splits},
        "scores": {split: (min(own), max(own)) for split, own in scores.items()},
        "notes": label_notes(data),
        "overlap": _overlap(data),
        "max_tokens": settings.max_tokens,
        "lengths": {side: _lengths(own, data.form, settings) for side, own in sides.items() if own},
        "files": [_file_record(file) for file in data.files.values() if not data.source.synthetic],
    }


def _overlap(data: TextData) -> dict[str, dict[str, int]]:
    """How many examples of the later splits repeat, wholly or in part, one of an earlier split."""

    def repeats(earlier: str, key: Callable[[Example], Hashable]) -> dict[str, int]:
        seen = {hash(key(pair)) for pair in data.splits[earlier]} - {hash("")}
        later = list(data.splits)[list(data.splits).index(earlier) + 1 :]
        return {split: sum(hash(key(p)) in seen for p in data.splits[split]) for split in later}

    found = {s: repeats(s, lambda pair: pair.content) for s in ("train", "validation")}
    if data.form != "single":
        found["first_text"] = repeats("train", lambda pair: content_key(pair.first))
    if data.files["train"].columns.group:
        found["group"] = repeats("train", lambda pair: content_key(pair.group))
    return found


def _file_record(file: ExampleFile) -> dict[str, Any]:
    return {
        "path": file.name,
        "columns": dataclasses.asdict(file.columns),
        "pairs": len(file.pairs),
        "left_out": {
            reason: {"count": len(rows), "first_lines": list(rows[:_ROWS_NAMED])}
            for reason, rows in file.left_out.items()
        },
    }


def _lengths(texts: Sequence[str], form: str, settings: InspectSettings) -> dict[str, float]:
    if form == "marked":
        texts = [text.replace(OPENING, "").replace(CLOSING, "") for text in texts]
    if not settings.names_pretrained:
        lengths = [len(words_of(text, settings.tokenizer)) for text in texts]
        return length_summary(lengths, settings.max_tokens)

    from casmas_tf.backbone.frozen_encoders import load_encoder

    split, lengths = load_encoder(settings.embeddings, settings.tokenizer).split, []
    for start in range(0, len(texts), _TEXTS_A_CALL):
        lengths += split(texts[start : start + _TEXTS_A_CALL]).row_lengths().numpy().tolist()
    return length_summary(lengths, settings.max_tokens)
