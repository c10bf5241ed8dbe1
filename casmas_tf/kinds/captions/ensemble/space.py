"""The networks that a model search may choose from for captions, and what the members cost."""

import bisect
from collections.abc import Sequence

from casmas_tf.cells.choice import LINEAR
from casmas_tf.cells.space import check_network, input_width, model_space
from casmas_tf.cells.spec import CellSpec
from casmas_tf.kinds.captions.data.splits import CaptionData
from casmas_tf.kinds.captions.description import CaptionDescription, has_bank
from casmas_tf.settings import ModelSearchSettings
from casmas_tf.spaces.model_spec import Choices, MemberSpec, ModelSpec
from casmas_tf.spaces.search_space import SearchSpace, Value

MOST_ANCHORS, _MOST_TOPICS = 1000, 128
# With as many topics as clips, each clip's n-grams could be read back.
CLIPS_A_TOPIC = 4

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


def check_members(members: Sequence[MemberSpec]) -> None:
    for number, member in enumerate(members, start=1):
        if member["cell"] != LINEAR:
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


def anchors_within(description: CaptionDescription, clips: int, weights: int) -> int:
    """Returns how many anchors fit into so many weights."""
    sizes = description["feature_width"], description["grams"]
    return bisect.bisect(
        range(1, MOST_ANCHORS + 1),
        weights,
        key=lambda most: linear_weights(linear_choices(clips, most), *sizes),
    )


def seconds_a_caption(description: CaptionDescription, member: MemberSpec, words: float) -> float:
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
