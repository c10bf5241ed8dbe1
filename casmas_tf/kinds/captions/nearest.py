"""The baseline that needs no training: a caption of the nearest training clips."""

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from casmas_tf.kinds.captions.data.clips import Clip
from casmas_tf.kinds.captions.data.splits import CaptionData
from casmas_tf.kinds.captions.data.words import caption_words
from casmas_tf.kinds.captions.model.grams import Grams
from casmas_tf.kinds.captions.model.vocabulary import Vocabulary, owners_of
from casmas_tf.kinds.captions.scoring import evaluate_captions
from casmas_tf.metrics.evaluation import Evaluation

_NEIGHBOURS, _MAX_WORDS = 10, 30


class NearestClips:
    """Takes the caption of a clip's neighbours that agrees best with their other captions.

    Agreement is measured by CIDEr. Clips are near if the cosine of their mean features is high.
    """

    def __init__(self, data: CaptionData) -> None:
        self._data, clips = data, data.splits["train"]
        self._texts = [text for clip in clips for text in clip.captions]
        words = dict.fromkeys(word for text in self._texts for word in caption_words(text))
        vocabulary = Vocabulary(words)
        self._captions, self._owners = vocabulary.numbered(clips, _MAX_WORDS), owners_of(clips)
        self._grams = Grams.of_captions(self._captions, self._owners, len(vocabulary.words))
        self._directions = data.directions(clips)
        self._choose = tf.function(
            self._consensus, [tf.TensorSpec([1, None, _MAX_WORDS], tf.int32)], autograph=False
        )

    def evaluate(self, clips: Sequence[Clip]) -> Evaluation:
        count, captions = min(_NEIGHBOURS, len(self._directions) // 10 + 1), []
        for direction in self._data.directions(clips):
            nearest = np.argsort(-self._directions @ direction, kind="stable")[:count]
            rows = np.flatnonzero(np.isin(self._owners, nearest))
            words = self._choose(self._captions[rows][None]).numpy()
            captions.append(self._texts[rows[(self._captions[rows] == words).all(axis=1).argmax()]])
        references = [clip.captions for clip in clips]
        return evaluate_captions(captions, references, clip=[clip.name for clip in clips])

    def _consensus(self, captions: tf.Tensor) -> tf.Tensor:
        vectors = self._grams.vectors(captions)
        return self._grams.best(captions, self._grams.summed(vectors, 1.0), vectors)[0]
