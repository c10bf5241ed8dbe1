"""The classes from which a tagger is built."""

from casmas_tf.kinds.tagging.model.linear import LinearChain
from casmas_tf.kinds.tagging.model.network import TaggingNetwork, TunedNetwork
from casmas_tf.kinds.tagging.model.objective import Tags
from casmas_tf.kinds.tagging.model.preprocessor import SentencePreprocessor
from casmas_tf.kinds.tagging.model.pretrained import FrozenChain, TunedChain
from casmas_tf.kinds.tagging.model.transfer import building_on
from casmas_tf.models.parts import ModelParts

PARTS = ModelParts(
    SentencePreprocessor.for_model,
    Tags,
    {
        "linear": LinearChain,
        "network": TaggingNetwork,
        "pretrained": TunedNetwork,
        "frozen": FrozenChain,
        "tuned": TunedChain,
    },
    building_on=building_on,
)
