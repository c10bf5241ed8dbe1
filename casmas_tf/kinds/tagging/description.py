"""What a tagger takes from its training data."""

import collections
import functools
from typing import Any, NotRequired

import regex

from casmas_tf.data.dataset import Description, common_fields
from casmas_tf.data.token_rules import TokenRules
from casmas_tf.data.words import shared_words
from casmas_tf.kinds.tagging.data.splits import TaggingData
from casmas_tf.kinds.tagging.token_learning import learn_rules
from casmas_tf.settings import ModelSettings


class TaggingDescription(Description, TokenRules):
    """A tagger's tags and words, and the rules that split raw text as its training data is.

    Attributes:
        tags: The most frequent comes first.
        words: Those of more than one sentence, in lower case and with 0 for every digit. The most
            frequent comes first.
        encoder: The record of the frozen encoder that `--embeddings` named.
        span_bonus: What decoding adds to the log probability of each tag that lies in a span.
    """

    metric: str
    has_spans: bool
    tag_column: str
    text_column: NotRequired[str]
    tags: list[str]
    words: NotRequired[list[str]]
    mean_tokens: float
    encoder: NotRequired[dict[str, Any]]
    span_bonus: NotRequired[float]


def metric_of(has_spans: bool) -> str:
    return "span_f1" if has_spans else "accuracy"


def describe_tagging(data: TaggingData, settings: ModelSettings) -> TaggingDescription:
    train, plain = data.splits["train"], functools.cache(_plain)
    rows = [list(map(plain, one.tokens)) for one in train]
    counts = collections.Counter(word for row in rows for word in row)
    words = sorted(counts, key=lambda word: (-counts[word], word))[: settings.vocabulary_size]
    known = counts if settings.keep_rare_words else shared_words(rows)
    description: TaggingDescription = {
        **common_fields(data, settings),
        **learn_rules(train, settings.tokenizer),  # type: ignore[typeddict-item]
        "metric": metric_of(data.has_spans),
        "has_spans": data.has_spans,
        "tag_column": data.options.tag_column,
        "text_column": data.options.text_column,
        "tags": data.tags,
        "words": [word for word in words if counts[word] > 1 and word in known] or ["?"],
        "mean_tokens": round(counts.total() / len(train), 1),
    }
    if not settings.names_pretrained:
        return description
    from casmas_tf.backbone.frozen_encoders import load_encoder

    encoder = load_encoder(settings.embeddings, settings.tokenizer)
    return {**description, "encoder": encoder.record, "requires": list(encoder.requires)}


def _plain(token: str) -> str:
    return regex.sub(r"\p{N}", "0", token.lower())
