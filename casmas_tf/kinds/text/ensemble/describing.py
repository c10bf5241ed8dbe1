"""What the networks of a model search take from the training texts."""

import collections
import math
import statistics
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from casmas_tf.data.words import words_of
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.description import TextDescription
from casmas_tf.preprocessing.subwords import learn_subwords
from casmas_tf.spaces.model_spec import Choices

_SAMPLE = 50_000  # Texts.
_WHOLE_TEXTS = 0.98
_FEWEST_TOKENS, _MOST_TOKENS = 32, 200
_LETTERS_A_TOKEN = 20  # At most. The rest of a long document need not be split.
_SUBWORDS = 2000


def for_networks(
    description: TextDescription,
    data: TextData,
    choices: Choices,
    vocabulary_size: int,
    earlier: Sequence[TextDescription] = (),
) -> TextDescription:
    """Adds a length limit that follows the data, subwords, and the kept part of a token table.

    No list holds a word or a subword that only one row has. Training then also sees unknown words.
    If one of the `earlier` tasks has the same token table, the same part of it is kept, so that it
    can be shared.
    """
    texts = data.texts_for_vocabulary(rare_words=description["rare_words"])
    rows, sample = zip(*texts[:: math.ceil(len(texts) / _SAMPLE)], strict=True)
    most = max(int(choices.get("max_tokens", 0)), _MOST_TOKENS + 1)
    split = [
        words_of(text[: _LETTERS_A_TOKEN * most], description["tokenizer"])[:most]
        for text in sample
    ]
    usual = np.clip(np.quantile([*map(len, split)], _WHOLE_TEXTS), _FEWEST_TOKENS, _MOST_TOKENS)
    max_tokens = int(choices.get("max_tokens", usual))
    found: TextDescription = {
        **description,
        "max_tokens": max_tokens,
        "training_examples": len(data.training_texts),
        "mean_tokens": statistics.fmean(min(len(one), max_tokens) for one in split),
    }
    if "encoder" in description:
        return found
    running = [word for words in split for word in words[:max_tokens]]
    counts = collections.Counter(running).most_common(vocabulary_size)
    subwords = learn_subwords(running[: 4 * _SAMPLE], _SUBWORDS)
    if not description["rare_words"]:
        holders = _some_rows_of_each(
            zip(rows, (words[:max_tokens] for words in split), strict=True)
        )
        counts = [(word, count) for word, count in counts if len(holders[word]) > 1]
        subwords = _shared_subwords(subwords, holders)
    found["words"], found["subwords"] = [word for word, count in counts if count > 1], subwords
    if name := choices.get("token_table"):
        from casmas_tf.preprocessing.pretrained.token_table import load_table

        table = load_table(str(name), description["tokenizer"])
        found["token_table"] = {"name": name, **table.record}
        same = [one for one in earlier if one.get("token_table") == found["token_table"]]
        found["table_subwords"] = (
            same[0]["table_subwords"] if same else table.kept_for([word for word, _ in counts])
        )
        found["rare_words"] |= bool(same) and same[0]["rare_words"]
    return found


def _some_rows_of_each(texts: Iterable[tuple[int, Sequence[str]]]) -> dict[str, set[int]]:
    """Returns up to two of the rows that hold each word."""
    holders = collections.defaultdict[str, set[int]](set)
    for row, words in texts:
        for word in words:
            if len(holders[word]) < 2:
                holders[word].add(row)
    return holders


def _shared_subwords(subwords: Sequence[str], holders: Mapping[str, set[int]]) -> list[str]:
    """Keeps the subwords that are part of the words of more than one row."""
    rows = {subword: set[int]() for subword in subwords}
    starts = {subword[:end] for subword in subwords for end in range(1, len(subword) + 1)}
    for word, own in holders.items():
        for start in range(len(spelled := f" {word}")):
            end = start + 1
            while end <= len(spelled) and (piece := spelled[start:end]) in starts:
                if piece in rows and len(rows[piece]) < 2:
                    rows[piece] |= own
                end += 1
    return [subword for subword in subwords if len(rows[subword]) > 1]
