"""The language models that a model search may choose from. It searches their cell above all."""

import bisect
from collections.abc import Sequence
from typing import NamedTuple

from casmas_tf.cells.space import KNOWN_CELLS, check_network, model_space, numbered_networks
from casmas_tf.cells.spec import CellSpec
from casmas_tf.errors import UserError
from casmas_tf.kinds.abilities import FINAL_SHARE
from casmas_tf.kinds.language.corpus import END, Corpus, tokens_of
from casmas_tf.settings import ModelSearchSettings
from casmas_tf.spaces.model_spec import Choices, MemberSpec, ModelSpec
from casmas_tf.spaces.search_space import SearchSpace, Value

WINDOW = 24
"""How many tokens gradients flow back through, unless `--max_tokens` is given."""

_BATCH_SIZE, _DROPOUT, _MOST_NODES = 32, 0.3, 2
_FEWEST_PASSES = 4
_SOFTMAX_TOKENS = 1900  # About so many tokens' logits are computed for a batch.


class Size(NamedTuple):
    """A size of model, for a corpus of at least `tokens`. All cells get equally many weights."""

    tokens: int
    input_size: int
    layer_weights: int
    learning_rate: float


_SIZES = (
    Size(0, 64, 100_000, 0.01),
    Size(250_000, 128, 300_000, 0.005),
    Size(700_000, 256, 800_000, 0.003),
)


def language_space(tasks: Sequence[Corpus], settings: ModelSearchSettings) -> SearchSpace:
    """A trial's first epochs favour small models, high rates and no dropout, so those are fixed.

    The model is the largest that suits the corpus, and that there is time to train.
    """
    texts = (END.join(data.splits["train"]) for data in tasks)
    counts = [len(tokens_of(text, settings.token_unit, False)) for text in texts]
    layers = settings.language_layers * (1 + settings.both_directions)

    def fits(size: Size) -> bool:
        seconds = sum(counts) * seconds_a_token(size.input_size, layers * size.layer_weights)
        has_time = _FEWEST_PASSES * seconds <= FINAL_SHARE * settings.seconds
        return has_time and size.tokens <= min(counts)

    size = max(filter(fits, _SIZES), default=_SIZES[0])
    batch_size = settings.batch_size if "batch_size" in settings.pinned else _BATCH_SIZE
    window = settings.max_tokens if "max_tokens" in settings.pinned else WINDOW
    fixed: dict[str, Value] = {
        **{name: getattr(settings, name) for name in ("language_layers", "both_directions")},
        **{"input_size": size.input_size, "learning_rate": size.learning_rate},
        **{"dropout": _DROPOUT, "batch_size": batch_size, "max_tokens": window},
        **({} if "units" in settings.pinned else {"layer_weights": size.layer_weights}),
    }
    options = {"nodes": tuple(range(1, _MOST_NODES + 1))}
    return model_space(options, fixed, settings, with_equations=True)


def portfolio() -> list[ModelSpec]:
    return [{"cell": cell, "choices": {}} for cell in KNOWN_CELLS]


def check_members(members: Sequence[MemberSpec]) -> None:
    if len(networks := numbered_networks(members)) != 1 or len(members) != 1:
        raise UserError("A language model has one member, which is a network.")
    ((number, member),) = networks
    width = "units" if "units" in member["choices"] else "layer_weights"
    sizes = dict.fromkeys((width, "input_size", "batch_size"), (1,))
    check_network(member, number, {**sizes, "dropout": (_DROPOUT,), "learning_rate": (0.01,)})


def units_of(member: MemberSpec) -> int:
    """Unless they are given, they bring a layer with its projection nearest to "layer_weights"."""
    cell, choices = CellSpec.parse(member["cell"]), member["choices"]
    if "units" in choices:
        return int(choices["units"])
    width, wanted = int(choices["input_size"]), int(choices["layer_weights"])

    def excess(units: int) -> int:
        return cell.weights(width, units) + units * width - wanted

    above = bisect.bisect_left(range(wanted + 1), 0, lo=2, key=excess)
    return min(above - 1, above, key=lambda units: abs(excess(units)))


def layer_weights(member: MemberSpec) -> int:
    """Returns the weights of all layers and their projections."""
    choices: Choices = member["choices"]
    width, units = int(choices["input_size"]), units_of(member)
    layers = int(choices.get("language_layers", 1)) * (1 + bool(choices.get("both_directions")))
    return layers * (CellSpec.parse(member["cell"]).weights(width, units) + units * width)


def seconds_a_token(input_size: int, weights: int) -> float:
    """Estimates training on one core of a laptop."""
    return 12e-6 + 0.15e-9 * (weights + _SOFTMAX_TOKENS * input_size)
