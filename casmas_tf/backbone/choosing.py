"""What `--embeddings=auto` stands for. This needs no TensorFlow."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

from casmas_tf.backbone.files import find_backbone
from casmas_tf.data.sampling import sample_evenly
from casmas_tf.data.words import COMPOSING
from casmas_tf.settings.model import TokenSettings

_SAMPLE, _LETTERS, _TEXTS_A_GROUP = 300, 400, 15
_MOST_FOREIGN = 0.1


class Default(NamedTuple):
    """An encoder, and the fewest weights of a model that holds its word table and one layer."""

    name: str
    least_weights: int


ENGLISH = Default("hf://sentence-transformers/all-MiniLM-L6-v2", 12_500_000)
MULTILINGUAL = Default(
    "hf://sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 45_000_000
)


def names_backbone(settings: TokenSettings) -> bool:
    """Returns whether `--embeddings` is an encoder that members can share.

    Under the `--tokenizer` of an earlier release, every network reads all its layers instead.
    """
    return settings.tokenizer >= COMPOSING and bool(find_backbone(settings.embeddings))


def default_for(tasks: Sequence[Sequence[str]]) -> Default:
    """Returns the encoder that suits the texts of all these tasks."""
    return ENGLISH if all(map(is_english, tasks)) else MULTILINGUAL


def is_english(texts: Sequence[str]) -> bool:
    """Returns whether at most a tenth of the texts are in other languages.

    A text of a word or two does not show its language, so the texts are also judged in groups.

    >>> is_english(["Where is my new card?"]), is_english(["Wo bleibt denn meine neue Karte?"])
    (True, False)
    """
    sample = [texts[place][:_LETTERS] for place in sample_evenly(len(texts), _SAMPLE)]
    starts = range(0, len(sample), _TEXTS_A_GROUP)
    groups = [" ".join(sample[start : start + _TEXTS_A_GROUP]) for start in starts]

    def foreign_share(parts: Sequence[str], confidence: float) -> float:
        guesses = map(_identifier().classify, parts)
        return sum(name != "en" and sure > confidence for name, sure in guesses) / len(parts)

    return max(foreign_share(sample, 0.5), foreign_share(groups, 0.0)) <= _MOST_FOREIGN


@functools.cache
def _identifier() -> Any:
    from py3langid import langid

    return langid.LanguageIdentifier.from_model_file(langid.MODEL_FILE, norm_probs=True)
