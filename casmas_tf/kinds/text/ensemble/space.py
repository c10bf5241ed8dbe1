"""The networks that a model search may choose from for texts, and the portfolio it starts with."""

from collections.abc import Sequence
from typing import TypedDict

from casmas_tf.backbone.choosing import names_backbone
from casmas_tf.cells.choice import is_network
from casmas_tf.cells.space import check_network, model_space
from casmas_tf.errors import UserError
from casmas_tf.files import absolute, bundled, read_record
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.settings import ModelSearchSettings
from casmas_tf.spaces.model_spec import Choices, MemberSpec, ModelSpec
from casmas_tf.spaces.search_space import SearchSpace, Value

PORTFOLIO = "portfolio.json"
"""The file in the zoo with the specs to try first. `benchmarks/portfolio.py` writes it."""

STATES = "states"
"""The choice of "tokens" for a network that reads the frozen encoder's last states."""

_MOST_NODES = 3
_BATCH_SIZE, _SMALL_TASK = 48, 3000
_MOST_COMPARED_TOKENS = 400  # Comparing a pair's tokens costs the square of their number.

_OF_ALL_TEXTS: dict[str, tuple[Value, ...]] = {
    # The parts whose learned vectors are summed to a word's vector.
    "tokens": ("words+ngrams", "words", "ngrams", "words+subwords", "subwords"),
    "pooling": ("max", "attention", "mean"),
    "units": (48, 32, 96),
    "dropout": (0.3, 0.15, 0.5),
    "word_dropout": (0.1, 0.0, 0.25),
    "learning_rate": (0.004, 0.008, 0.002),
    # How the word parts' vectors learn, and a factor for their learning rate.
    "vector_optimizer": ("adam", "sgd"),
    "vector_rate": (1.0, 0.3),
    # The size of the adversarial change to a text's vectors, in lengths of one word's vector.
    "adversarial": (0.0, 0.1, 0.04),
}
_OF_LEARNED = ("tokens", "vector_optimizer", "vector_rate")
_OF_PAIRS: dict[str, tuple[Value, ...]] = {
    "match": (True, False),
    "similarity": (True, False),
    "alignment": (True, False),
}
# tuned adds learned vectors to the pretrained ones, and frozen reads the pretrained ones alone.
_OF_A_TABLE: dict[str, tuple[Value, ...]] = {"table": ("tuned", "frozen", "none")}


class Portfolio(TypedDict):
    single_texts: list[ModelSpec]
    pairs: list[ModelSpec]


def text_space(tasks: Sequence[TextData], settings: ModelSearchSettings) -> SearchSpace:
    """Declares the choices that apply to these tasks. A pinned flag leaves only one option."""
    options = {"nodes": tuple(range(1, _MOST_NODES + 1)), **_OF_ALL_TEXTS}
    options |= _OF_PAIRS if _have_pairs(tasks) else {}
    if "max_tokens" in settings.pinned and settings.max_tokens > _MOST_COMPARED_TOKENS:
        options |= {name: (False,) for name in _OF_PAIRS if name in options}
    options |= _OF_A_TABLE if settings.token_table else {}
    fixed: dict[str, Value] = {"batch_size": _BATCH_SIZE, "vectors": settings.vocabulary_size}
    fixed |= {"token_table": settings.token_table} if settings.token_table else {}
    if names_backbone(settings):
        fixed["backbone"] = settings.embeddings
        if all(data.form != "marked" for data in tasks):
            options["tokens"] += (STATES,)
    elif settings.names_pretrained:
        fixed["embeddings"] = settings.embeddings
        options = {name: own for name, own in options.items() if name not in _OF_LEARNED}
    return model_space(options, fixed, settings)


def portfolio(tasks: Sequence[TextData], zoo: str) -> list[ModelSpec]:
    """Returns the specs that did best together on other tasks of the same form, best first.

    A portfolio in the folder `zoo` replaces the one that comes with casmas.
    """
    own = absolute(zoo) / PORTFOLIO
    specs = read_record(
        own if zoo and own.is_file() else bundled("model_zoo") / PORTFOLIO, Portfolio
    )
    return specs["pairs"] if _have_pairs(tasks) else specs["single_texts"]


def frozen_heads(tasks: Sequence[TextData]) -> list[Choices]:
    """Lower layers know more of a text's form. For a pair, all layers give too many features."""
    return [{}, {"random_features": 4000}, *([] if _have_pairs(tasks) else [{"all_layers": True}])]


def tuning_choices(tasks: Sequence[TextData]) -> Choices:
    """A small task gets small batches, so that it has enough steps to learn in.

    On many single texts, two adversarial epochs overfit less than four plain ones, in less time.
    On few texts, or on pairs, they can keep the task from being learned at all.
    """
    is_small = min(data.sizes["train"] for data in tasks) < _SMALL_TASK
    choices: Choices = {
        "learning_rate": 1e-4 if is_small else 1.5e-4,
        "batch_size": 16 if is_small else 32,
        "epochs": 4,
    }
    if _have_pairs(tasks):
        return {**choices, "pairs": "together"}
    choices = {**choices, "contrastive": 1.0}
    return choices if is_small else {**choices, "epochs": 2, "adversarial": 0.5}


def other_tunings(tasks: Sequence[TextData]) -> list[Choices]:
    """A sentence encoder has learned to read texts apart. Reading them together takes more rows."""
    return [{"pairs": "apart"}] if _have_pairs(tasks) else []


def check_members(members: Sequence[MemberSpec]) -> None:
    """Raises a `UserError` for a network with a missing choice, or a value that means nothing."""
    known = {**_OF_ALL_TEXTS, "batch_size": (_BATCH_SIZE,), "vectors": (1,)}
    known |= _OF_PAIRS | _OF_A_TABLE | {"tokens": (*_OF_ALL_TEXTS["tokens"], STATES)}
    for number, member in enumerate(members, start=1):
        if not is_network(member):
            continue
        choices = member["choices"]
        optional = [*_OF_PAIRS, *_OF_A_TABLE, *(_OF_LEARNED if "embeddings" in choices else ())]
        needed = {
            name: own for name, own in known.items() if name in choices or name not in optional
        }
        check_network(member, number, needed)
        if choices.get("table", "none") != "none" and "token_table" not in choices:
            raise UserError(f'Member {number} reads a "table", but names no "token_table".')


def _have_pairs(tasks: Sequence[TextData]) -> bool:
    return any(len(data.training_texts[0]) > 1 for data in tasks)
