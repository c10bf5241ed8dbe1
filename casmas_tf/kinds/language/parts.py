"""The classes from which a language model is built."""

from casmas_tf.kinds.language.network import LanguageModel
from casmas_tf.kinds.language.objective import NextToken
from casmas_tf.kinds.language.preprocessor import TokenPreprocessor
from casmas_tf.models.parts import ModelParts

PARTS = ModelParts(
    TokenPreprocessor.for_model,
    NextToken,
    {"network": LanguageModel},
)
