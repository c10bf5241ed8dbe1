"""A model search and its ensemble in words and tables, the same in the terminal and the report."""

import statistics
from collections.abc import Sequence

from casmas_tf.cells.choice import is_network, member_type
from casmas_tf.kinds.registry import metric_named
from casmas_tf.runs.records import ModelTrial, SearchRecord, Trained, Training
from casmas_tf.spaces.model_spec import Choices, MemberSpec
from casmas_tf.terminal import Rows, counted

_NOT_SEARCHED = (
    *("trial", "vectors", "batch_size", "epoch_steps", "max_tokens", "token_table", "embeddings"),
    *("epochs", "examples", "most_features", "held_out", "read_member", "root", "blocks"),
    *("explained", "backbone", "crossed"),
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
    model = ", ".join([trial["cell"], *shown_choices(trial["choices"])])
    return f"Trial {trial['number']}: {score}{trial['outcome']}. {model}."


def is_linear_alone(task: Trained) -> bool:
    """Returns whether a search has ended with the model that it begins with, and no network."""
    return [is_network(member) for member in task.get("members", ()) if member["weight"]] == [False]


def model_text(members: Sequence[MemberSpec]) -> str:
    """Returns a phrase such as "3 networks and the linear path"."""
    used = [member_type(member["cell"]) for member in members if member["weight"]]
    networks = sum(sort.is_network for sort in used)
    parts = [counted(networks, "network")] if networks else []
    return " and ".join([*parts, *(f"the {sort.title}" for sort in used if not sort.is_network)])


def member_rows(task: Trained) -> Rows:
    """Returns a heading, and then each member's weight and what it adds on the validation split."""
    metric = metric_named(task["metric"])
    return [
        ["Member", "Weight", "Validation alone", "The others without it"],
        *(
            [
                member_name(one),
                f"{one['weight']:.2f}",
                metric.text(one["alone"]),
                "" if one["without"] is None else metric.text(one["without"]),
            ]
            for one in task["members"]
            if one["weight"]
        ),
    ]


def member_name(member: MemberSpec) -> str:
    title = member_type(member["cell"]).title
    return f"{title[0].upper()}{title[1:]} {member['choices'].get('trial', '')}".strip()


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
                ", ".join([one["cell"], *shown_choices(one["choices"])]),
            ]
            for one in ranked
        ),
    ]


def worth_rows(search: SearchRecord) -> Rows:
    """Returns a heading, and then what each choice of the best network was worth, most first.

    The worth is the mean validation score of finished trials with the choice, less the rest's.
    """
    scored = [one for one in search["trials"] if is_network(one) and one["outcome"] == "finished"]
    chosen = [trial for trial in scored if trial["number"] in search["chosen"]] or scored
    best_choices = _searched(min(chosen, key=lambda trial: trial["loss"] or 0.0)) if chosen else {}
    worths, rows = {}, {}
    for name, value in best_choices.items():
        same = [trial["score"] or 0.0 for trial in scored if _searched(trial)[name] == value]
        rest = [trial["score"] or 0.0 for trial in scored if _searched(trial)[name] != value]
        if rest:
            worths[name] = statistics.fmean(same) - statistics.fmean(rest)
            counts = str(len(same)), str(len(rest))
            rows[name] = [name.replace("_", " "), str(value).lower(), *counts]
    ranked = sorted(worths, key=lambda name: -worths[name])
    heading = ["Choice", "The best network's", "Trials with it", "Trials without", "Worth"]
    return [heading, *([*rows[name], f"{worths[name]:+.1f}"] for name in ranked)]


def _searched(trial: ModelTrial) -> Choices:
    choices = {name: one for name, one in trial["choices"].items() if name not in _NOT_SEARCHED}
    return {"cell": trial["cell"], **choices}


def own_name(task: Training) -> str:
    """Returns what to call the run's own contender. Results store it as "cell" in any case."""
    return "model" if "members" in task else "cell"
