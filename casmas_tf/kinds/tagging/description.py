"""What a tagger takes from its training data."""

import collections
from typing import Any, NotRequired

import regex

from casmas_tf.data.task_data import Description, common_fields
from casmas_tf.kinds.tagging.data.splits import TaggingData
from casmas_tf.settings import ModelSettings
from casmas_tf.settings.model import LEARNED

CLITICS = "(?i:n['\u2019]t|['\u2019](?:s|re|ve|ll|d|m))"
"""The endings of English contractions."""


class TaggingDescription(Description):
    """A tagger's tags and words, and how it splits raw text.

    Attributes:
        tags: The most frequent comes first.
        words: Those that occur more than once, in lower case and with 0 for every digit. The most
            frequent comes first.
        splits_hyphens, splits_clitics: Whether the training data has three tokens for
            "well-known", and two for "isn't". Raw text is split in the same way.
        encoder: The record of the frozen encoder that `--embeddings` named.
    """

    metric: str
    has_spans: bool
    tag_column: str
    tags: list[str]
    words: NotRequired[list[str]]
    mean_tokens: float
    splits_hyphens: bool
    splits_clitics: bool
    encoder: NotRequired[dict[str, Any]]


def metric_of(has_spans: bool) -> str:
    return "span_f1" if has_spans else "accuracy"


def describe_tagging(data: TaggingData, settings: ModelSettings) -> TaggingDescription:
    tokens = collections.Counter(token for one in data.splits["train"] for token in one.tokens)
    counts = collections.Counter[str]()
    for token, count in tokens.items():
        counts[regex.sub(r"\p{N}", "0", token.lower())] += count
    words = sorted(counts, key=lambda word: (-counts[word], word))[: settings.vocabulary_size]

    def how_many(pattern: str) -> int:
        return sum(count for token, count in tokens.items() if regex.fullmatch(pattern, token))

    description: TaggingDescription = {
        **common_fields(data, settings),  # type: ignore[typeddict-item]
        "metric": metric_of(data.has_spans),
        "has_spans": data.has_spans,
        "tag_column": data.tag_column,
        "tags": data.tags,
        "words": [word for word in words if counts[word] > 1] or words[:1],
        "mean_tokens": round(tokens.total() / len(data.splits["train"]), 1),
        "splits_hyphens": how_many("-") > 2 * how_many(r"\p{L}+-\p{L}.*"),
        "splits_clitics": how_many(CLITICS) > how_many(rf"\p{{L}}+{CLITICS}"),
    }
    if settings.embeddings == LEARNED:
        return description
    from casmas_tf.features.pretrained.choice import load_encoder

    encoder = load_encoder(settings.embeddings)
    return {**description, "encoder": encoder.record, "requires": list(encoder.requires)}
