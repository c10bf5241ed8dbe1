"""A model search and its ensemble in words and tables, the same in the terminal and the report."""

import collections
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from casmas_tf.backbone.record import ChangeRanks
from casmas_tf.cells.choice import is_network, member_type, resolve_cell
from casmas_tf.cells.member_types import FINE_TUNED, FROZEN_HEAD, LINEAR_MODEL, NETWORK
from casmas_tf.cells.spec import CellSpec
from casmas_tf.kinds.registry import metric_named
from casmas_tf.runs.records import FINAL, FrontierModel, ModelTrial, SearchRecord, Trained, Training
from casmas_tf.spaces.model_spec import Choices, MemberSpec
from casmas_tf.terminal import Rows, counted, in_words

_NOT_SEARCHED = (
    *("trial", "vectors", "batch_size", "epoch_steps", "max_tokens", "token_table", "embeddings"),
    *("epochs", "examples", "most_features", "held_out", "read_member", "root", "blocks"),
    *(
        "explained",
        "backbone",
        "crossed",
        "slope",
        "shift",
        "by_length",
        "layer_weights",
        "language_layers",
    ),
)
_IN_TRAITS = (
    *("random_features", "all_layers"),
    *("frozen_layers", "layers", "heads", "feed_forward", "pairs"),
    *(
        "rank",
        "room",
        "change",
        "read_changes",
        "on_tuned",
        "change_rate",
        "sparsity",
        "orthogonal",
    ),
)


def shown_choices(choices: Choices) -> list[str]:
    """Returns a phrase for each choice that is switched on.

    >>> shown_choices({"units": 48, "match": True, "alignment": False, "word_dropout": 0.0})
    ['units 48', 'match']
    """
    return [
        name.replace("_", " ") + ("" if value is True else f" {value}")
        for name, value in choices.items()
        if value and value != "none" and name not in _NOT_SEARCHED
    ]


def trial_line(trial: ModelTrial) -> str:
    score = "" if trial["score"] is None else f"validation {trial['score']:.3g}, "
    return f"Trial {trial['number']}: {score}{trial['outcome']}. {_trial_text(trial)}."


def _trial_text(trial: ModelTrial) -> str:
    sort = member_type(trial["cell"])
    own = next(iter(trial["by_task"].values()), trial) if "rank" in trial["choices"] else trial
    details = member_details({**trial, "choices": own["choices"]})
    return ", ".join([sort.title if sort.reads_backbone else trial["cell"], *details])


def member_details(member: Mapping[str, Any]) -> list[str]:
    """Returns a phrase for each choice of a member or a trial."""
    choices = member["choices"]
    if not member_type(member["cell"]).reads_backbone:
        return shown_choices(choices)
    further = {name: value for name, value in choices.items() if name not in _IN_TRAITS}
    return [*_traits(member), *shown_choices(further)]


def is_linear_alone(task: Trained) -> bool:
    """Returns whether a search has ended with the model that it begins with, and nothing else."""
    used = [member_type(member["cell"]) for member in task.get("members", ()) if member["weight"]]
    return used == [LINEAR_MODEL]


def linear_alone_text(task: Trained) -> str:
    others = "No network, and nothing on the encoder," if "encoder" in task else "No network"
    return f"{others} added to the linear model beyond chance, so it ships alone."


def model_text(members: Sequence[MemberSpec]) -> str:
    """Returns a phrase such as "1 network, 2 heads on the frozen encoder and the linear path"."""
    return sorts_text(member["cell"] for member in members if member["weight"])


def sorts_text(cells: Iterable[str]) -> str:
    """Counts the members of each sort. Networks come first, and the linear path last.

    >>> sorts_text(["linear", "frozen", "frozen", "tanh,0:relu"])
    '1 network, 2 heads on the frozen encoder and the linear path'
    """
    sorts = (NETWORK if sort.is_network else sort for sort in map(member_type, cells))
    counts, parts = collections.Counter(sorts), []
    for sort in sorted(counts, key=lambda sort: (not sort.is_network, not sort.reads_backbone)):
        noun, on, place = sort.title.partition(" on ")
        is_unique = counts[sort] == 1 and not (sort.is_network or sort.reads_backbone)
        parts.append(f"the {sort.title}" if is_unique else counted(counts[sort], noun) + on + place)
    return in_words(parts)


def encoder_rows(task: Trained) -> Rows:
    """Returns what identifies the pretrained encoder, each as a heading and a text."""
    if "encoder" not in task:
        return []
    encoder = task["encoder"]
    rows = [("Encoder", encoder["name"]), ("Revision", encoder["revision"])]
    return [row for row in [*rows, ("SHA-256 of its weights", encoder["sha256"])] if row[1]]


def member_rows(task: Trained) -> Rows:
    """Returns a heading, and then each member's weight and what it adds on the validation split."""
    metric = metric_named(task["metric"])
    return [
        ["Member", "Weight", "Validation alone", "The others without it"],
        *(
            [
                member_name(one),
                f"{one['weight']:.2f}",
                *(
                    "" if own is None else metric.text(own)
                    for own in (one["alone"], one["without"])
                ),
            ]
            for one in task["members"]
            if one["weight"]
        ),
    ]


def member_title(member: Mapping[str, Any]) -> str:
    """Returns a member's sort and its trial's number, such as "Head 2"."""
    title = member_type(member["cell"]).title.partition(" on ")[0]
    return f"{title[0].upper()}{title[1:]} {member['choices'].get('trial', '')}".strip()


def member_name(member: Mapping[str, Any]) -> str:
    """Returns a member's title, and what it makes of the pretrained encoder.

    >>> member_name({"cell": "frozen", "choices": {"random_features": 4000, "trial": 2}})
    'Head 2 (4,000 random features)'
    >>> member_name({"cell": "tuned", "choices": {"frozen_layers": 1, "layers": "1 5", "heads": 8}})
    'Fine-tuned encoder (1 frozen layer, 2 trained layers, 8 heads)'
    """
    traits = ", ".join(_traits(member))
    return f"{member_title(member)} ({traits})" if traits else member_title(member)


def _traits(member: Mapping[str, Any]) -> list[str]:
    sort, choices = member_type(member["cell"]), member["choices"]
    if sort is FROZEN_HEAD:
        features = choices.get("random_features")
        traits = [f"{features:,} random features" if features else "linear"]
        return traits + (["on all layers"] if choices.get("all_layers") else [])
    if sort is FINE_TUNED and (changes := ChangeRanks.of(choices)).rank:
        kernels = counted(sum(map(bool, changes.own)), "kernel")
        traits = [f"a change of {sum(changes.own)} components at {kernels}"] if changes.own else []
        return traits + (
            [f"on {counted(len(changes.read), 'earlier change')}"] if changes.read else []
        )
    if sort is FINE_TUNED:
        sizes = {
            "frozen layer": choices.get("frozen_layers"),
            "trained layer": len(str(choices.get("layers", "")).split()),
            "head": choices.get("heads"),
            "unit": choices.get("feed_forward"),
        }
        pairs = [f"pairs {choices['pairs']}"] if "pairs" in choices else []
        return [*(counted(int(size), unit) for unit, size in sizes.items() if size), *pairs]
    return ["on the encoder's states"] if reads_states(member) else []


def reads_states(member: Mapping[str, Any]) -> bool:
    """Returns whether a network reads the frozen encoder's states in place of its own vectors."""
    return member["choices"].get("tokens") == "states"


def frontier_rows(frontier: Sequence[FrontierModel], search: SearchRecord, task: Trained) -> Rows:
    """Returns a heading, and then each model of a task's frontier."""
    metric = metric_named(task["metric"])
    return [
        ["Model", f"Validation {metric.title}", "Latency (ms)", "Weights", "Members"],
        *(
            [
                f"{number} (exported)" if one["exported"] else str(number),
                metric.text(one["score"]),
                f"{one['latency_ms']:.2f}",
                f"{one['weights']:,}",
                " + ".join(member_name(search["trials"][trial]) for trial in one["trials"]),
            ]
            for number, one in enumerate(frontier, start=1)
        ),
    ]


def trial_rows(search: SearchRecord) -> Rows:
    """Returns a heading, and then every trial, best first."""
    ranked = sorted(search["trials"], key=lambda one: (one["loss"] is None, one["loss"]))
    return [
        ["Trial", "From", "Outcome", "Validation", "Loss", "Weights", "Model"],
        *(
            [
                str(one["number"]),
                one["origin"],
                "chosen" if one["number"] in search["chosen"] else one["outcome"],
                "" if one["score"] is None else f"{one['score']:.3g}",
                "" if one["loss"] is None else f"{one['loss']:.3f}",
                f"{one['weights']:,}" if one["weights"] else "",
                _trial_text(one),
            ]
            for one in ranked
        ),
    ]


def worth_rows(search: SearchRecord) -> Rows:
    """Returns a heading, and then what each choice of the best network was worth, largest first.

    The worth is the mean validation score of finished trials with the choice, less the rest's.
    """
    scored = [one for one in search["trials"] if is_network(one) and one["outcome"] == "finished"]
    scored = [one for one in scored if one["origin"] != FINAL]  # It has trained for longer.
    chosen = [trial for trial in scored if trial["number"] in search["chosen"]] or scored
    best_choices = _searched(min(chosen, key=lambda trial: trial["loss"] or 0.0)) if chosen else {}
    worths, rows = {}, {}
    for name, value in best_choices.items():
        same = [trial["score"] or 0.0 for trial in scored if _searched(trial).get(name) == value]
        rest = [trial["score"] or 0.0 for trial in scored if _searched(trial).get(name) != value]
        if rest:
            worths[name] = statistics.fmean(same) - statistics.fmean(rest)
            counts = str(len(same)), str(len(rest))
            rows[name] = [name.replace("_", " "), str(value).lower(), *counts]
    ranked = sorted(worths, key=lambda name: -abs(worths[name]))
    heading = ["Choice", "The best network's", "Trials with it", "Trials without", "Worth"]
    return [heading, *([*rows[name], f"{worths[name]:+.1f}"] for name in ranked)]


def _searched(trial: ModelTrial) -> Choices:
    """Each of a cell's equations counts as a choice."""
    choices = {name: one for name, one in trial["choices"].items() if name not in _NOT_SEARCHED}
    if isinstance(cell := resolve_cell(trial["cell"]), CellSpec) and cell.equations:
        return {**dict.fromkeys(cell.equations.split(";"), True), **choices}
    return {"cell": trial["cell"], **choices}


def training_title(task: Trained) -> str:
    """Returns a heading for a task's `history`, which in an ensemble is the first member's."""
    if "members" not in task:
        return "Training" if "encoder" in task else "Training from scratch"
    first = task["members"][0]
    name = "best network" if is_network(first) else member_type(first["cell"]).title
    return f"Training of the {name}"


def own_name(task: Training) -> str:
    """Returns what to call the run's own contender. Results store it as "cell" in any case."""
    return "model" if "members" in task else "cell"
