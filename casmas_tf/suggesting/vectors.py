"""The vectors by which `suggest` tells texts apart."""

import logging
from collections.abc import Sequence

import numpy as np

from casmas_tf.backbone.choosing import default_for
from casmas_tf.backbone.files import BackboneFiles, find_backbone
from casmas_tf.errors import UserError
from casmas_tf.onednn import turn_off_onednn
from casmas_tf.settings.model import AUTO, LEARNED

_HASHES, _WIDTH, _LETTERS = 2**18, 384, 1000

_log = logging.getLogger(__name__)


def encoder_for(embeddings: str, texts: Sequence[str]) -> BackboneFiles | None:
    """As in a search, only an encoder that the user has named must be had."""
    if embeddings == LEARNED:
        return None
    try:
        if files := find_backbone(default_for([texts]).name if embeddings == AUTO else embeddings):
            return files
        raise UserError(f"--embeddings: {embeddings} is no encoder of the BERT family.")
    except UserError as error:
        if embeddings != AUTO:
            raise
        _log.warning("The encoder could not be had, so texts are compared by spelling. %s", error)
        return None


def vectors_of(texts: Sequence[str], encoder: BackboneFiles | None) -> np.ndarray:
    """Without an encoder, they are a random projection of the TF-IDF of runs of characters."""
    if encoder:
        turn_off_onednn()
        from casmas_tf.backbone.vectors import text_vectors

        return text_vectors(encoder, texts)
    from sklearn.feature_extraction.text import HashingVectorizer, TfidfTransformer
    from sklearn.preprocessing import normalize
    from sklearn.random_projection import SparseRandomProjection

    counts = HashingVectorizer(
        analyzer="char_wb", ngram_range=(2, 4), n_features=_HASHES, alternate_sign=False, norm=None
    ).transform(text[:_LETTERS] for text in texts)
    weights = TfidfTransformer(sublinear_tf=True).fit_transform(counts.astype(np.float32))
    projection = SparseRandomProjection(_WIDTH, density=0.02, dense_output=True, random_state=0)
    return normalize(projection.fit_transform(weights))
