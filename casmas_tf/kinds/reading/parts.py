"""The classes from which a reader is built."""

from collections.abc import Callable
from typing import Any

from casmas_tf.kinds.reading.spans.linear import LinearSpans
from casmas_tf.kinds.reading.spans.network import SpanNetwork
from casmas_tf.kinds.reading.spans.objective import Spans
from casmas_tf.kinds.reading.spans.preprocessor import WindowPreprocessor
from casmas_tf.kinds.reading.spans.pretrained import FrozenSpans, TunedSpans
from casmas_tf.kinds.reading.stories.linear import LinearStories
from casmas_tf.kinds.reading.stories.network import HopNetwork
from casmas_tf.kinds.reading.stories.objective import ListedAnswers
from casmas_tf.kinds.reading.stories.reference import MacNetwork, MemoryNetwork
from casmas_tf.kinds.reading.stories.sentences import StoryPreprocessor
from casmas_tf.kinds.reading.transfer import building_on
from casmas_tf.models.objective import Objective
from casmas_tf.models.parts import ModelParts
from casmas_tf.models.preprocessor import Preprocessor

_PREPROCESSORS: dict[str, Callable[[Any], Preprocessor]] = {
    "spans": WindowPreprocessor,
    "stories": StoryPreprocessor,
}
_OBJECTIVES: dict[str, Callable[[Any], Objective]] = {"spans": Spans, "stories": ListedAnswers}

PARTS = ModelParts(
    lambda description, shared, data: _PREPROCESSORS[description["form"]](description),
    lambda description: _OBJECTIVES[description["form"]](description),
    {
        "linear": (LinearSpans, LinearStories),
        "network": (SpanNetwork, HopNetwork),
        "frozen": FrozenSpans,
        "tuned": TunedSpans,
        "memory_network": MemoryNetwork,
        "mac": MacNetwork,
    },
    building_on=building_on,
)
