"""The networks that a model search may choose from for captions, and what the members cost."""

import math
from collections.abc import Sequence

from casmas_tf.cells.choice import LINEAR
from casmas_tf.cells.space import check_network, input_width, model_space
from casmas_tf.cells.spec import CellSpec
from casmas_tf.kinds.captions.data.splits import CaptionData
from casmas_tf.kinds.captions.description import CaptionDescription
from casmas_tf.settings import ModelSearchSettings
from casmas_tf.spaces.model_spec import Choices, Member, ModelSpec
from casmas_tf.spaces.search_space import SearchSpace, Value

MOST_ANCHORS, GRAMS_AN_ANCHOR = 1000, 256

# `Options` explains most of these.
_OPTIONS: dict[str, tuple[Value, ...]] = {
    "tied": (True, False),
    "label_smoothing": (0.0, 0.05),
    "units": (64, 96, 48),
    "dropout": (0.2, 0.1, 0.3),
    "feature_dropout": (0.2, 0.1, 0.4),
    "learning_rate": (0.008, 0.005, 0.012),
}
# A photo's grid is always attended to, place by place.
_OF_VIDEOS: dict[str, tuple[Value, ...]] = {
    "segments": (3, 1, 6, 12),
    "frame_dropout": (0.5, 0.0, 0.75),
    "attention": (True, False),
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


def check_members(members: Sequence[Member]) -> None:
    for number, member in enumerate(members, start=1):
        if member["cell"] != LINEAR:
            given = {k: v for k, v in (_OF_VIDEOS | _OF_A_TABLE).items() if k in member["choices"]}
            check_network(member, number, {**_OPTIONS, **given, "batch_size": (1,)})


def linear_weights(anchors: int, feature_width: int, max_words: int) -> int:
    """Returns the number of weights of a `KernelPath`."""
    return anchors * (anchors + feature_width + 1 + GRAMS_AN_ANCHOR + 4 * max_words)


def anchors_within(description: CaptionDescription, weights: int) -> int:
    """Returns how many anchors fit into so many weights."""
    each = linear_weights(1, description["feature_width"], description["max_words"]) - 1
    return (math.isqrt(each**2 + 4 * weights) - each) // 2


def seconds_a_caption(description: CaptionDescription, member: Member, words: float) -> float:
    """See `EnsembleTask.seconds_an_example`. A caption has so many `words` on average."""
    if member["cell"] == LINEAR:
        return 2e-4
    choices, nodes = member["choices"], CellSpec.parse(member["cell"]).nodes
    units, width = int(choices["units"]), input_width(choices)
    steps = min(int(choices.get("segments", description["max_frames"])), description["max_frames"])
    a_step = 1e-9 * (nodes + 1) * units**2
    a_word = a_step + 5e-9 * steps * width + len(description["words"]) * (4e-9 + 0.1e-9 * width)
    a_frame = a_step + 0.05e-9 * description["feature_width"] * width
    return 3e-4 + words * a_word + steps * a_frame
