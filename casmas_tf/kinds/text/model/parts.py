"""The classes from which a model of texts is built."""

from casmas_tf.cells.choice import is_pretrained, member_type, tuned_export
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.errors import UserError
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.description import TextDescription, for_linear
from casmas_tf.kinds.text.ensemble.network import WordNetwork
from casmas_tf.kinds.text.ensemble.parent import building_on
from casmas_tf.kinds.text.ensemble.pictures import PictureNetwork
from casmas_tf.kinds.text.ensemble.preprocessor import EnsemblePreprocessor
from casmas_tf.kinds.text.ensemble.sharing import share_equal_weights
from casmas_tf.kinds.text.growing import learning
from casmas_tf.kinds.text.growing.head import AddedHead
from casmas_tf.kinds.text.linear.member import LinearMember
from casmas_tf.kinds.text.model import fine_tuning
from casmas_tf.kinds.text.model.network import PoolingNetwork
from casmas_tf.kinds.text.model.objectives import objective_of
from casmas_tf.kinds.text.model.preprocessor import TextPreprocessor, reader_of
from casmas_tf.kinds.text.pretrained.heads import FrozenHead
from casmas_tf.kinds.text.pretrained.tuned import TunedTextMember
from casmas_tf.models.member import Member
from casmas_tf.models.objective import Objective
from casmas_tf.models.parts import ModelParts


def _preprocessor(
    description: TextDescription, shared: SharedWeights | None, data: TextData | None
) -> TextPreprocessor:
    if shared is None:
        is_searched = "mean_tokens" in description
        return EnsemblePreprocessor(description if is_searched else for_linear(description))
    if "pictures" in description:
        raise UserError(
            "Only the networks of a model search can see pictures. Search with --space=model, or "
            "train such a search's --model_spec."
        )
    if tuned_export(shared.cell):
        return fine_tuning.language_model_preprocessor(description, shared)
    if is_pretrained(shared.cell):
        return fine_tuning.TransformerPreprocessor(description, str(shared.cell))
    return TextPreprocessor(description, reader_of(description))


class _TextParts(ModelParts):
    """A pretrained model is a transformer, unless it is one of our own language models."""

    def member_class(self, cell: str, objective: Objective, *, is_lone: bool) -> type[Member]:
        if is_lone and tuned_export(cell):
            return fine_tuning.TunedNetwork
        if "pictures" in objective.description and member_type(cell).is_network:
            return PictureNetwork
        return super().member_class(cell, objective, is_lone=is_lone)


PARTS = _TextParts(
    _preprocessor,
    objective_of,
    members={
        "linear": LinearMember,
        "network": WordNetwork,
        "frozen": FrozenHead,
        "tuned": TunedTextMember,
        "added": AddedHead,
    },
    lone_members={"network": PoolingNetwork, "pretrained": fine_tuning.CrossEncoder},
    building_on=building_on,
    share_equal_weights=share_equal_weights,
    sums_of=learning.sums_of,
)
