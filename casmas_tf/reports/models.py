"""A model search and its ensemble in words and tables, the same in the terminal and the report."""

import statistics
from collections.abc import Sequence

from casmas_tf.cells.choice import is_network, member_type
from casmas_tf.kinds.registry import metric_named
from casmas_tf.runs.records import ModelTrial, SearchRecord, Trained, Training
from casmas_tf.spaces.model_spec import Choices, MemberSpec
from casmas_tf.terminal import Rows

_NOT_SEARCHED = (
    *("trial", "vectors", "batch_size", "epoch_steps", "max_tokens", "token_table", "embeddings"),
    *("epochs", "examples", "most_features", "held_out", "read_member", "root", "blocks"),
    "explained",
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
    parts = [f"{networks} network{'s' if networks > 1 else ''}"] if networks else []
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
    scored = [one for one in search["trials"][1:] if one["outcome"] == "finished"]
    own = [one for one in scored if one["number"] in search["chosen"]] or scored
    rows = []
    for name, value in (
        _searched(min(own, key=lambda one: one["loss"] or 0.0)).items() if own else ()
    ):
        same, rest = (
            [one["score"] or 0.0 for one in scored if (_searched(one)[name] == value) == equal]
            for equal in (True, False)
        )
        if rest:
            rows.append((statistics.fmean(same) - statistics.fmean(rest), name, value, same, rest))
    return [
        ["Choice", "The best network's", "Trials with it", "Trials without", "Worth"],
        *(
            [
                name.replace("_", " "),
                str(value).lower(),
                str(len(same)),
                str(len(rest)),
                f"{worth:+.1f}",
            ]
            for worth, name, value, same, rest in sorted(rows, key=lambda row: -row[0])
        ),
    ]


def _searched(trial: ModelTrial) -> Choices:
    choices = {name: one for name, one in trial["choices"].items() if name not in _NOT_SEARCHED}
    return {"cell": trial["cell"], **choices}


def own_name(task: Training) -> str:
    """Returns what to call the run's own contender. Results store it as "cell" in any case."""
    return "model" if "members" in task else "cell"
