"""Chooses a tagger's tags, and defines the export's signatures."""

import numpy as np
import tensorflow as tf

from casmas_tf.cells.fine_tuning import TunedEncoder
from casmas_tf.export.saved_models import Servable, signature
from casmas_tf.kinds.tagging.data.schemes import OUTSIDE, may_follow
from casmas_tf.kinds.tagging.description import TaggingDescription
from casmas_tf.kinds.tagging.model import crf
from casmas_tf.models.ensemble import Ensemble
from casmas_tf.models.member import Network
from casmas_tf.preprocessing.offsets import Tokens, split_at_tabs, tokenize

_FORBIDDEN = -1e9


def best_tags(outputs: tf.Tensor, lengths: tf.Tensor, description: TaggingDescription) -> tf.Tensor:
    """Returns each token's tag. Tags of spans always form a valid BIO sequence."""
    if not description["has_spans"]:
        return tf.argmax(outputs, axis=1, output_type=tf.int32)
    outputs += span_bonuses(description)
    return crf.best_path(outputs, lengths, tf.constant(allowed_moves(description)))


def span_bonuses(description: TaggingDescription) -> np.ndarray:
    bonus = description.get("span_bonus", 0.0)
    return np.array([bonus * (tag != OUTSIDE) for tag in description["tags"]], np.float32)


def allowed_moves(description: TaggingDescription) -> np.ndarray:
    """Returns a CRF's transitions that forbid only what BIO forbids."""
    tags = [*description["tags"], OUTSIDE]
    allowed = [[may_follow(tag, earlier) for tag in tags] for earlier in tags]
    return np.where(allowed, 0, _FORBIDDEN).astype(np.float32)


def tagger_servable(model: Ensemble) -> Servable:
    """docs/serving.md describes the signatures."""
    description, members = model.description, [member.extract() for member in model.used]
    networks = [member for member in members if isinstance(member, Network)]
    frozen = model.preprocessor.frozen if networks else None
    resources = {"vocabulary": model.preprocessor.vocabulary}
    resources |= {"frozen_encoder": frozen.tracked} if frozen else {}
    if networks and isinstance(networks[0].encoder, TunedEncoder):
        resources["encoder"] = networks[0].encoder.model.tracked
    read, combine = model.preprocessor, model.objective.combine

    @tf.function(autograph=False)
    def answer(tokens: Tokens) -> dict[str, tf.Tensor]:
        words = read(tokens.words, with_states=bool(frozen))
        outputs = combine(members, words)
        tags = best_tags(outputs, words.lengths, description)
        confidences = tf.gather(tf.nn.softmax(outputs), tags, batch_dims=1)
        return {
            "tokens": tokens.words.with_values(tokens.written).to_tensor(),
            "tags": tokens.words.with_values(tf.gather(description["tags"], tags)).to_tensor(),
            "token_counts": words.lengths,
            **_spans(tokens, tags, confidences, description),
        }

    texts = signature(text=tf.TensorSpec([None], tf.string))
    signatures = {
        "serving_default": texts(lambda text: answer(tokenize(text, description))),
        "tokenized": texts(lambda text: answer(split_at_tabs(text, description))),
    }
    weights = [variable for member in members for variable in member.weights]
    return Servable(signatures, weights, resources)


def _spans(
    tokens: Tokens, tags: tf.Tensor, confidences: tf.Tensor, description: TaggingDescription
) -> dict[str, tf.Tensor]:
    """With plain tags, every token is a span. A span is as sure as its least sure token."""
    names, has_spans = description["tags"], description["has_spans"]
    begins = tf.gather([not has_spans or name.startswith("B-") for name in names], tags)
    inside = tf.gather([not has_spans or name != OUTSIDE for name in names], tags)
    labels = tf.gather([name[2:] if has_spans else name for name in names], tags)
    numbers = tf.cumsum(tf.cast(begins, tf.int32))
    numbers, count = tf.where(inside, numbers - 1, -1), tf.math.count_nonzero(begins)
    columns = {
        "span_labels": tf.boolean_mask(labels, begins),
        "span_starts": tf.boolean_mask(tokens.starts, begins),
        "span_ends": tf.math.unsorted_segment_max(tokens.ends, numbers, count),
        "span_confidences": tf.math.unsorted_segment_min(confidences, numbers, count),
    }
    rows = tf.boolean_mask(tokens.words.value_rowids(), begins)
    spans = tf.RaggedTensor.from_value_rowids(rows, rows, tokens.words.nrows(), validate=False)
    found = {name: spans.with_values(values).to_tensor() for name, values in columns.items()}
    return {**found, "span_counts": tf.cast(spans.row_lengths(), tf.int32)}
