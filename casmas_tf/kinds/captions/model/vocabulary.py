"""Captions as rows of word ids."""

from collections.abc import Iterable, Sequence

import numpy as np

from casmas_tf.kinds.captions.data.clips import Clip
from casmas_tf.kinds.captions.data.words import caption_words, spelling
from casmas_tf.writing.marks import END, MARKS, UNKNOWN


class Vocabulary:
    """Numbers some words, after the `MARKS`.

    Attributes:
        words: The word or the mark of each id.
        ids: The id of each word. The marks have no entry.
    """

    def __init__(self, words: Iterable[str]) -> None:
        self.words = (*MARKS, *words)
        self.ids = {word: number for number, word in enumerate(self.words) if word not in MARKS}

    @property
    def spellings(self) -> list[str]:
        """What each id adds to a sentence."""
        return ["" if word in MARKS else spelling(word) for word in self.words]

    def numbered(self, clips: Sequence[Clip], max_words: int) -> np.ndarray:
        """Returns the word ids of all the clips' captions, filled up with `END`."""
        texts = [text for clip in clips for text in clip.captions]
        rows = np.full([len(texts), max_words], END, np.int32)
        for row, text in zip(rows, texts, strict=True):
            ids = [self.ids.get(word, UNKNOWN) for word in caption_words(text)[:max_words]]
            row[: len(ids)] = ids
        return rows


def owners_of(clips: Sequence[Clip]) -> np.ndarray:
    """Returns the position of each caption's clip."""
    return np.repeat(np.arange(len(clips)), [len(clip.captions) for clip in clips])
