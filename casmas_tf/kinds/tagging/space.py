"""The networks that a model search may choose from for tagging, and their sizes."""

import math
from collections.abc import Sequence

from casmas_tf.backbone.choosing import names_backbone
from casmas_tf.cells.space import check_network, model_space, numbered_networks
from casmas_tf.errors import UserError
from casmas_tf.kinds.tagging.data.splits import TaggingData
from casmas_tf.settings import ModelSearchSettings
from casmas_tf.spaces.model_spec import Choices, MemberSpec, ModelSpec
from casmas_tf.spaces.search_space import SearchSpace, Value

OPTIONS: dict[str, tuple[Value, ...]] = {
    # What a word's spelling adds to its vector: a convolution over its characters, vectors for its
    # prefixes and suffixes, both or nothing.
    "characters": ("cnn+affixes", "cnn", "affixes", "none"),
    # Whether a vector for the word's pattern of capitals and digits is added.
    "case": (True, False),
    # Whether the loss is that of a linear-chain CRF, or of each token alone.
    "crf": (True, False),
    "units": (64, 96, 48),
    "dropout": (0.3, 0.4, 0.2),
    "word_dropout": (0.1, 0.05, 0.2),
    "learning_rate": (0.008, 0.005, 0.012),
}
USUAL: Choices = {name: options[0] for name, options in OPTIONS.items()}
"""The choices of a network under `--space=cell`, where flags give the sizes and the dropout."""

STATES = "states"
"""The choice of "tokens" for a network that also reads the frozen encoder's state of each word."""

MOST_KEPT_WORDS = 600_000
"""The frozen states of so many training words are kept in memory."""

_TOKENS = ("words", STATES)
_TUNING_BATCH, _TUNING_STEPS = 16, 220
FEWEST_FEATURES, _MOST_NODES, _MOST_RANK = 64, 3, 24
MOST_TAGS = 2000
"""A CRF's weights, and its work for each token, grow with the square of the number of tags."""

_LINEAR_WEIGHTS, _LEAST_USUAL_FEATURES = 1_000_000, 20_000
_PORTFOLIO: list[tuple[str, Choices]] = [
    ("tanh", {}),
    ("tanh,0:relu", {"units": 96, "dropout": 0.4, "learning_rate": 0.005}),
    ("relu,0:tanh", {"characters": "cnn", "word_dropout": 0.2}),
    ("tanh,0:tanh", {"characters": "affixes", "units": 96, "word_dropout": 0.05}),
]


def tagging_space(tasks: Sequence[TaggingData], settings: ModelSearchSettings) -> SearchSpace:
    """A small task gets small batches, so that an epoch has enough steps to learn in."""
    batch_size = min(max(min(data.sizes["train"] for data in tasks) // 100, 8), 32)
    options = {"nodes": tuple(range(1, _MOST_NODES + 1)), **OPTIONS}
    fixed: dict[str, Value] = {"batch_size": batch_size, "vectors": settings.vocabulary_size}
    if names_backbone(settings):
        fixed["backbone"] = settings.embeddings
        words = sum(len(one.tokens) for data in tasks for one in data.splits["train"])
        options |= {"tokens": _TOKENS} if words <= MOST_KEPT_WORDS else {}
    elif settings.names_pretrained:
        fixed["embeddings"] = settings.embeddings
    return model_space(options, fixed, settings)


def tuning_choices(tasks: Sequence[TaggingData]) -> Choices:
    """A small task gets more epochs, so that there are enough steps to learn in."""
    steps = max(data.sizes["train"] for data in tasks) / _TUNING_BATCH
    epochs = min(max(math.ceil(_TUNING_STEPS / steps), 3), 10)
    choices: Choices = {"learning_rate": 3e-4, "layer_decay": 0.85, "adversarial": 1.0}
    return {**choices, "batch_size": _TUNING_BATCH, "epochs": epochs}


def portfolio() -> list[ModelSpec]:
    return [{"cell": cell, "choices": {**USUAL, **choices}} for cell, choices in _PORTFOLIO]


def check_members(members: Sequence[MemberSpec]) -> None:
    for number, member in numbered_networks(members):
        known = {**OPTIONS, "batch_size": (1,), "vectors": (1,)}
        known |= {"tokens": _TOKENS} if "tokens" in member["choices"] else {}
        check_network(member, number, known)


def linear_width(tags: int) -> int:
    """With many tags, a feature has a short vector in place of a weight for each tag."""
    return min(tags, _MOST_RANK)


def linear_weights(tags: int, features: int) -> int:
    return (features + tags) * linear_width(tags) + tags + (tags + 1) ** 2


def linear_features(tags: int, weights: int | None = None) -> int:
    """Returns the usual number of features, or as many as fit into so many `weights`."""
    fixed, width = linear_weights(tags, 0), linear_width(tags)
    usual = max((_LINEAR_WEIGHTS - fixed) // width, _LEAST_USUAL_FEATURES)
    return usual if weights is None else min(usual, (weights - fixed) // width)


def require_few_tags(data: TaggingData) -> None:
    if len(data.tags) > MOST_TAGS:
        raise UserError(
            f"{data.source.name} has {len(data.tags):,} different tags, and the limit is "
            f"{MOST_TAGS:,}. Name the column of the tags with --label_column, or merge rare tags."
        )
