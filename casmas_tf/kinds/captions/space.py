"""The networks that a model search may choose from for captions, and the linear path's size."""

from collections.abc import Sequence

from casmas_tf.cells.space import check_network, model_space, numbered_networks
from casmas_tf.kinds.captions.data.splits import CaptionData
from casmas_tf.kinds.captions.description import has_bank
from casmas_tf.settings import ModelSearchSettings
from casmas_tf.spaces.model_spec import Choices, MemberSpec, ModelSpec
from casmas_tf.spaces.search_space import SearchSpace, Value

_MOST_TOPICS = 128
# With as many topics as clips, each clip's n-grams could be read back.
CLIPS_A_TOPIC = 4

_OPTIONS: dict[str, tuple[Value, ...]] = {
    "tied": (True, False),  # Whether the word vectors are also the output layer's kernel.
    "label_smoothing": (0.0, 0.05),
    "units": (64, 96, 48),
    "dropout": (0.2, 0.1, 0.3),
    "feature_dropout": (0.2, 0.1, 0.4),  # Without it, "dropout" serves the features too.
    "learning_rate": (0.008, 0.005, 0.012),
}
# A photo's grid is always attended to, place by place.
_OF_VIDEOS: dict[str, tuple[Value, ...]] = {
    "segments": (3, 1, 6, 12),  # Neighbouring frames are averaged into at most so many steps.
    "frame_dropout": (0.5, 0.0, 0.75),  # The share of frames that training leaves out of those.
    "attention": (True, False),  # Whether each word weighs the steps anew, or takes their mean.
}
# Whether the word vectors start as those of `--token_table`.
_OF_A_TABLE: dict[str, tuple[Value, ...]] = {"pretrained": (True, False)}

_MOST_NODES = 3
_PORTFOLIO: list[tuple[str, Choices]] = [
    ("tanh", {}),
    ("tanh,0:relu", {"segments": 1, "tied": False, "feature_dropout": 0.1}),
    ("relu,0:tanh", {"segments": 12, "learning_rate": 0.005, "feature_dropout": 0.4}),
    ("tanh,0:tanh", {"segments": 6, "units": 96, "dropout": 0.3, "label_smoothing": 0.05}),
]


def caption_space(tasks: Sequence[CaptionData], settings: ModelSearchSettings) -> SearchSpace:
    """A small task gets small batches, so that an epoch has enough steps to learn in."""
    captions = min(sum(len(clip.captions) for clip in data.splits["train"]) for data in tasks)
    options = {"nodes": tuple(range(1, _MOST_NODES + 1)), **_OPTIONS}
    options |= {} if any(data.store.grid for data in tasks) else _OF_VIDEOS
    fixed: dict[str, Value] = {"batch_size": min(max(captions // 50, 16), 64)}
    if settings.token_table:
        options |= _OF_A_TABLE
        fixed["token_table"] = settings.token_table
    if settings.self_critical:
        fixed["self_critical"] = settings.self_critical
    return model_space(options, fixed, settings)


def portfolio() -> list[ModelSpec]:
    return [{"cell": cell, "choices": choices} for cell, choices in _PORTFOLIO]


def check_members(members: Sequence[MemberSpec]) -> None:
    for number, member in numbered_networks(members):
        given = {k: v for k, v in (_OF_VIDEOS | _OF_A_TABLE).items() if k in member["choices"]}
        check_network(member, number, {**_OPTIONS, **given, "batch_size": (1,)})


def linear_choices(clips: int, most_anchors: int) -> Choices:
    """Returns the size of a `KernelPath` that learns from so many clips."""
    anchors = min(4 * clips, most_anchors)
    topics = min(max(clips // CLIPS_A_TOPIC, 1), anchors, _MOST_TOPICS)
    return {"anchors": anchors, "topics": topics}


def linear_shape(choices: Choices, grams: int) -> tuple[int, int, int]:
    """Returns how many anchors and topics a `KernelPath` has, and how many n-grams a topic has."""
    anchors = int(choices.get("anchors", 1))
    if has_bank(choices):
        return anchors, anchors, 256
    return anchors, int(choices.get("topics", 1)), min(2 * anchors, grams)


def linear_weights(choices: Choices, feature_width: int, grams: int) -> int:
    """Returns the number of weights of a new `KernelPath`."""
    anchors, topics, entries = linear_shape(choices, grams)
    return anchors * feature_width + topics * (anchors + 1 + entries)


def least_weights(feature_width: int) -> int:
    return linear_weights(linear_choices(1, 1), feature_width, grams=2)
