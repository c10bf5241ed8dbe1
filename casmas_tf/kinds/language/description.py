"""What a language model takes from its training text."""

import collections
import re
from typing import NotRequired

from casmas_tf.data.dataset import Description, common_fields
from casmas_tf.data.words import shared_words
from casmas_tf.kinds.language.corpus import END, UNKNOWN, Corpus, tokens_of
from casmas_tf.settings import ModelSettings

_CHARACTERS_A_WORD = 6


class LanguageDescription(Description):
    """A language model's vocabulary, and how it reads and continues text.

    Attributes:
        unit: "words" or "characters".
        splits_punctuation: Whether punctuation is split off words. It is not if the training text
            has been tokenized already.
        tokens: `END`, `UNKNOWN`, and then the other tokens, the most frequent first.
        counts: How often each of them occurs in the training text.
        window: The number of steps that gradients flow back through.
        longest_continuation: In tokens.
        is_encoder: Tells `--embeddings` and `--cell` that the export is a pretrained encoder.
    """

    metric: str
    unit: str
    splits_punctuation: bool
    tokens: NotRequired[list[str]]
    counts: NotRequired[list[int]]
    vocabulary_size: int
    window: int
    longest_continuation: int
    is_encoder: NotRequired[bool]


def describe_corpus(data: Corpus, settings: ModelSettings) -> LanguageDescription:
    """A token that only one line has counts as unknown."""
    text, unit = END.join(data.splits["train"]), settings.token_unit
    attached, apart = (len(re.findall(pattern, text)) for pattern in (r"\w[,?!]\s", r" [,?!]\s"))
    splits_punctuation = unit == "words" and attached > apart
    counts = collections.Counter(tokens_of(text, unit, splits_punctuation))
    if settings.keep_rare_words:  # Training must still see unknown words.
        known = {token for token, count in counts.items() if count > 1 or UNKNOWN in counts}
    else:
        known = shared_words(
            tokens_of(one, unit, splits_punctuation) for one in data.splits["train"]
        )
    frequent = (token for token, _ in counts.most_common() if token in known)
    tokens = list(dict.fromkeys([END, UNKNOWN, *frequent]))[: settings.vocabulary_size + 2]
    counts[UNKNOWN] += counts.total() - sum(counts[token] for token in tokens)
    return {
        **common_fields(data, settings),
        "metric": "perplexity",
        "unit": unit,
        "splits_punctuation": splits_punctuation,
        "tokens": tokens,
        "counts": [counts[token] for token in tokens],
        "vocabulary_size": len(tokens),
        "window": settings.max_tokens,
        "longest_continuation": settings.max_words * (1 if unit == "words" else _CHARACTERS_A_WORD),
        "is_encoder": True,
    }
