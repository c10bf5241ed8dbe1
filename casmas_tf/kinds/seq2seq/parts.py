"""The classes from which a model of sources and targets is built, and how it builds on another."""

import functools
from collections.abc import Sequence

from casmas_tf.cells.choice import member_type
from casmas_tf.cells.member_types import PARALLEL, PRETRAINED
from casmas_tf.kinds.seq2seq import networks, space
from casmas_tf.kinds.seq2seq.objective import Texts
from casmas_tf.kinds.seq2seq.pretrained import T5Network
from casmas_tf.kinds.seq2seq.vocabulary import FIXED, Vocabulary
from casmas_tf.models.parts import EarlierTask, ModelParts
from casmas_tf.models.task import Task
from casmas_tf.spaces.model_spec import MemberSpec, with_choices

_LEAST_SHARED = 0.3


def building_on(task: Task, earlier: Sequence[EarlierTask]) -> tuple[Task, list[MemberSpec]]:
    """Offers a copy of the network of the earlier task that has most of this task's symbols."""
    symbols, best, most = set(task.description["symbols"]), None, _LEAST_SHARED
    for other in earlier:
        shared = len(symbols.intersection(dict(other.description).get("symbols", ())))  # type: ignore[arg-type]
        if (
            shared >= most * len(symbols) > 0
            and member_type(other.members[0]["cell"]) is not PARALLEL
        ):
            best, most = other, shared / len(symbols)
    if not best:
        return task, []
    task.earlier = functools.partial(_start_from, best)
    return task, [with_choices(best.members[0], reads=best.name, read_member=0)]


def _start_from(earlier: EarlierTask, member: networks.Seq2SeqNetwork) -> None:
    """The tables of symbols are matched row by row, and all other weights are copied."""
    weights, before = earlier.weights_for(member), dict(earlier.description)
    tables = [name for name in weights if name.endswith(("vectors", "word_bias"))]
    if member_type(member.spec["cell"]) is not PRETRAINED:
        known = [*FIXED, *before["symbols"]]  # type: ignore[misc]
        vectors = [row for name in _in_order(tables) for row in weights[name]]
        for name in tables:
            first = member.vocabulary.written if name == "source_vectors" else 0
            rows = dict(zip(known, weights[name] if "bias" in name else vectors, strict=False))
            own = weights[name] = member.variables[name].numpy()
            for row, word in enumerate(member.vocabulary.words[first : first + len(own)]):
                own[row] = rows.get(word, own[row])
    for name, values in weights.items():
        member.stored_variables[name].assign(values)


def _in_order(tables: Sequence[str]) -> list[str]:
    """The vectors of the symbols that are written come before those that are only read."""
    return sorted((n for n in tables if "bias" not in n), key=lambda name: name == "source_vectors")


PARTS = ModelParts(
    Vocabulary.for_model,
    Texts,
    {
        "network": networks.RecurrentNetwork,
        space.TRANSFORMER: networks.TransformerNetwork,
        PARALLEL.name: networks.ParallelNetwork,
        PRETRAINED.name: T5Network,
    },
    building_on=building_on,
)
