"""The networks that a model search may choose from for reading."""

from collections.abc import Sequence

from casmas_tf.backbone.choosing import names_backbone
from casmas_tf.cells.space import check_network, model_space, numbered_networks
from casmas_tf.errors import UserError
from casmas_tf.kinds.reading.data.splits import ReadingData
from casmas_tf.settings import ModelSearchSettings
from casmas_tf.spaces.model_spec import Choices, MemberSpec, ModelSpec
from casmas_tf.spaces.search_space import SearchSpace, Value

ROLES, LINEAR_ROWS, STORY_ROWS, FEWEST_ROWS = 5, 32_749, 2039, 61
"""A linear path for spans has `ROLES` weights in each row of its table. Primes hash best."""

STATES = "states"
"""The choice of "tokens" for a network that reads the pretrained encoder's frozen states too."""

OPTIONS: dict[str, dict[str, tuple[Value, ...]]] = {
    "spans": {
        # Whether each token is compared with the question's tokens that it attends to.
        "alignment": (True, False),
        "units": (48, 64, 32),
        "dropout": (0.2, 0.1, 0.3),
        "learning_rate": (0.005, 0.003, 0.008),
    },
    "stories": {
        # How many times the network attends to the sentences.
        "hops": (3, 1, 2, 4),
        "units": (64, 48, 96),
        "dropout": (0.0, 0.1),
        "learning_rate": (0.005, 0.003, 0.008),
    },
}
_PORTFOLIOS: dict[str, list[tuple[str, Choices]]] = {
    "spans": [
        ("tanh", {}),
        ("tanh,0:relu", {"alignment": False}),
        ("relu,0:tanh", {"units": 64, "dropout": 0.3, "tokens": "words"}),
        ("tanh,0:tanh", {"alignment": False, "units": 32, "learning_rate": 0.008}),
    ],
    "stories": [
        ("tanh", {}),
        ("tanh,0:relu", {"hops": 4, "units": 48}),
        ("relu,0:tanh", {"hops": 2}),
    ],
}
_MOST_NODES, _VECTORS, _TOKENS = 3, 4093, (STATES, "words")
_SPAN_KERNELS = 13_508  # The weights of `LinearSpans` outside its table.


def usual(form: str) -> Choices:
    """Returns the choices of a network under `--space=cell`, where flags give the sizes."""
    return {"vectors": _VECTORS, **{name: own[0] for name, own in OPTIONS[form].items()}}


def reading_space(tasks: Sequence[ReadingData], settings: ModelSearchSettings) -> SearchSpace:
    """A small task gets small batches, so that an epoch has enough steps to learn in."""
    if len({data.form for data in tasks}) > 1:
        raise UserError("Tasks whose answers are spans cannot share a network with stories.")
    most = 32 if tasks[0].form == "spans" else 64
    batch_size = min(max(min(data.sizes["train"] for data in tasks) // 100, 8), most)
    options = {"nodes": tuple(range(1, _MOST_NODES + 1)), **OPTIONS[tasks[0].form]}
    vectors = min(settings.vocabulary_size, _VECTORS)
    fixed: dict[str, Value] = {"batch_size": batch_size, "vectors": vectors}
    if tasks[0].form == "spans" and names_backbone(settings):
        fixed["backbone"], options["tokens"] = settings.embeddings, _TOKENS
    elif settings.names_pretrained:
        fixed["embeddings"] = settings.embeddings
    return model_space(options, fixed, settings)


def portfolio(form: str) -> list[ModelSpec]:
    return [{"cell": cell, "choices": choices} for cell, choices in _PORTFOLIOS[form]]


def tuning_choices(tasks: Sequence[ReadingData]) -> Choices:
    """A window is long, so a small batch already makes the products efficient."""
    return {"learning_rate": 1.2e-4, "batch_size": 8, "epochs": 3}


def least_weights(answers: int) -> int:
    """Returns the size of the smallest linear path. Spans have no `answers`."""
    return FEWEST_ROWS * answers or FEWEST_ROWS * ROLES + _SPAN_KERNELS


def check_members(members: Sequence[MemberSpec]) -> None:
    for number, member in numbered_networks(members):
        options = OPTIONS["stories" if "hops" in member["choices"] else "spans"]
        options = options | ({"tokens": _TOKENS} if "tokens" in member["choices"] else {})
        check_network(member, number, {**options, "batch_size": (1,), "vectors": (1,)})
