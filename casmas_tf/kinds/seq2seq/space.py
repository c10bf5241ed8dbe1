"""The networks that a model search may choose from for sources and targets."""

import math
from collections.abc import Sequence

from casmas_tf.backbone.files import find_t5
from casmas_tf.cells import equations
from casmas_tf.cells.choice import is_pretrained, member_type, pretrained_name
from casmas_tf.cells.member_types import NETWORK, PARALLEL
from casmas_tf.cells.space import check_choices, model_space, with_architectures
from casmas_tf.cells.spec import CellSpec
from casmas_tf.errors import UserError
from casmas_tf.kinds.seq2seq.data import PairData
from casmas_tf.kinds.seq2seq.units import SUBWORDS
from casmas_tf.settings import ModelSearchSettings
from casmas_tf.spaces.model_spec import Choices, MemberSpec, ModelSpec, with_choices
from casmas_tf.spaces.search_space import SearchSpace, Value

TRANSFORMER = "transformer"
FINAL_SHARE = 0.75
BLOCK: dict[str, tuple[Value, ...]] = {
    "layers": (2, 3, 1),
    "convolution": (3, 0, 7),
    "gated": (False, True),
    "span": ("full", "local", "strided"),
}
"""The choices of a Transformer, which `writing.transformer.Block` explains."""
USUAL: Choices = {
    **{name: options[0] for name, options in BLOCK.items()},
    **{"tied": True, "word_query": True, "label_smoothing": 0.1},
}
"""What a network has unless its spec says otherwise."""

_SIZES = ((48, 64, 0.012), (64, 96, 0.01), (96, 128, 0.008), (128, 192, 0.005), (192, 256, 0.004))
"""The input size, the units and the learning rate."""
_USUAL_UNITS = 128
_TRIAL_EPOCHS, _PRETRAINING_SHARE = 5, 0.3
_OF_T5: Choices = {"learning_rate": 5e-4, "batch_size": 16}


def pair_space(tasks: Sequence[PairData], settings: ModelSearchSettings) -> SearchSpace:
    """A short trial favours small networks without dropout, so those choices are fixed.

    The network is the largest that the data suits, and that there is time to train.
    """
    rows = [data.sizes["train"] for data in tasks]
    fixed, most_units = dict[str, Value](), max(math.sqrt(3 * min(rows)), _USUAL_UNITS)
    for input_size, units, rate in _SIZES:
        size = {"input_size": input_size, "units": units, "learning_rate": rate}
        lstm: MemberSpec = {"cell": equations.LSTM, "choices": size, "weight": 1.0}
        seconds = sum(_seconds_to_learn(lstm, data) for data in tasks)
        if not fixed or (seconds <= FINAL_SHARE * settings.seconds and units <= most_units):
            fixed = dict(size)
    fixed |= {"dropout": 0.3, "batch_size": min(max(min(rows) // 200, 16), 64)}
    fixed["epochs"] = min(_TRIAL_EPOCHS, settings.retrain_epochs)
    cells = model_space({"nodes": (1,)}, fixed, settings, with_equations=True)
    others = [TRANSFORMER, *[PARALLEL.name] * bool(settings.max_latency_ms)]
    return with_architectures(cells, others, BLOCK)


def _seconds_to_learn(member: MemberSpec, data: PairData) -> float:
    """A larger task needs fewer passes."""
    rows, lengths = data.sizes["train"], data.mean_lengths
    written = min(rows * lengths[1] / 120, 4000) if data.units[1] == SUBWORDS else 100
    passes = min(6000 / math.sqrt(rows * lengths[1]), 100)
    return passes * rows * seconds_an_example(member, lengths, written)


def seconds_an_example(member: MemberSpec, lengths: Sequence[float], written: float) -> float:
    """Estimates training on one core of a laptop, for the mean `lengths` of source and target."""
    choices, (source, target) = {**USUAL, **member["choices"]}, lengths
    width, units = int(choices.get("input_size") or choices["units"]), int(choices["units"])
    if member["cell"] in (TRANSFORMER, PARALLEL.name):
        own = width * (
            width * (4 + bool(choices["convolution"])) + 2 * units * (2 + bool(choices["gated"]))
        )
        decoder: float = (own + 4 * width**2) * (member["cell"] == TRANSFORMER)
        weights = int(choices["layers"]) * (source * own + target * decoder) * 1.5
    else:
        cell = CellSpec.parse(member["cell"])
        encoder = 2 * cell.weights(width, units) + 4 * units * width
        decoder = cell.weights(2 * width, units) + 2 * (units + width) * width + 40 * source * width
        weights = source * encoder + 1.3 * target * decoder
    return 2e-4 + 0.12e-9 * (weights + target * written * (width + 40))


def portfolio() -> list[ModelSpec]:
    cells = (equations.LSTM, PARALLEL.name, equations.PTB_CELL, TRANSFORMER, equations.GRU)
    return [{"cell": cell, "choices": {}} for cell in cells]


def finalists(
    best: MemberSpec, tasks: Sequence[PairData], settings: ModelSearchSettings
) -> list[MemberSpec]:
    """Returns the best network, and those that a short trial could not judge."""
    members = [best]
    if settings.names_pretrained and (t5 := find_t5(settings.embeddings)):
        members.append({"cell": pretrained_name(t5.name), "choices": _OF_T5, "weight": 1.0})
    if any(data.unlabelled for data in tasks):
        members.append(with_choices(best, pretraining=_PRETRAINING_SHARE))
    return members


def check_members(members: Sequence[MemberSpec]) -> None:
    for number, member in enumerate(members, 1):
        if not (sort := member_type(member["cell"])).is_network:
            raise UserError(f"Member {number} is a {sort.title}, which cannot write a text.")
        if sort is not NETWORK and len(members) > 1:
            raise UserError(f"Member {number} is a {sort.title}, which must be the only member.")
        known: dict[str, tuple[Value, ...]] = {"batch_size": (1,), "learning_rate": (0.01,)}
        if not is_pretrained(member["cell"]):
            known |= {"units": (1,), "input_size": (1,), "dropout": (0.3,)}
        known |= {
            name: BLOCK[name] for name in ("layers", "gated", "span") if name in member["choices"]
        }
        check_choices(member, number, known)
