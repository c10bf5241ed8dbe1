"""Comparisons and tunings in words, the same in the terminal and in the report."""

from collections.abc import Mapping, Sequence
from typing import Any

from casmas_tf.reports.wording import cautions, metric_name, search_cautions

Row = Mapping[str, Any]


def comparison_table(rows: Sequence[Row], split: str = "test") -> list[list[str]]:
    """A heading, then each contender's score, and by how much the first one leads it."""
    table = [
        [
            "",
            f"{split.capitalize()} {metric_name(rows[0]['metric'])} (95% interval)",
            "Seeds",
            "Non-identity nodes",
            "Lead of the first",
            "p",
        ]
    ]
    digits = _digits(rows[0])
    for row in rows:
        seeds, lead = len(row["by_seed"]), row.get("lead")
        table.append(
            [
                row["name"],
                with_interval(row["score"], row["interval"], digits),
                f"{seeds}, ± {row['spread']:.1f}" if seeds > 1 else "1",
                "" if row["nonlinear_nodes"] is None else str(row["nonlinear_nodes"]),
                with_interval(lead["value"], lead["interval"], f"+{digits}") if lead else "",
                _p_value(lead["p_value"]) if lead else "",
            ]
        )
    return table if len(rows) > 1 else [line[:-2] for line in table]


def with_interval(value: float, interval: Sequence[float], form: str = ".1f") -> str:
    return f"{value:{form}} ({interval[0]:{form}} to {interval[1]:{form}})"


def verdicts(rows: Sequence[Row], subject: str = "") -> list[str]:
    """A sentence for each comparison. `subject` stands for the first contender's name."""
    return [_verdict(subject or rows[0]["name"], row) for row in rows[1:]]


def comparison_cautions(rows: Sequence[Row]) -> list[str]:
    notes, differing = [], [row for row in rows[1:] if not row["lead"]["identical"]]
    if rows[0]["metric"] == "rating":
        notes.append("The ratings are of each run's first seed. p does not allow for other raters.")
    elif len(rows[0]["by_seed"]) == 1 and any(len(row["by_seed"]) == 1 for row in differing):
        notes.append(
            "With one seed, a verdict is about these trained models, and may change with the "
            "seed. --seeds=3 or more judges the cells."
        )
    if len(rows) > 2:
        notes.append(f"p allows for {len(rows) - 1} comparisons (Holm). The intervals do not.")
    return notes


def run_cautions(result: Mapping[str, Any]) -> list[str]:
    """All that a reader of a `search` or `train` run should know, each once."""
    tasks, notes = result["tasks"], []
    for name, task in tasks.items():
        notes += [f"{name}: " * (len(tasks) > 1) + note for note in cautions(task)]
        notes += comparison_cautions(task["comparison"])
    return list(dict.fromkeys(notes + (search_cautions(result) if "search" in result else [])))


def trials_table(result: Mapping[str, Any]) -> list[list[str]]:
    """A heading, then every trial of a tuning, the best first."""
    names = list(result["best"]["values"])
    numbered = enumerate(result["trials"], start=1)
    return [
        ["Trial", *names, "Epochs", "Validation"],
        *(
            [
                f"{number}{' (as given)' * (number == 1)}",
                *(f"{trial['values'][name]:g}" for name in names),
                str(trial["epochs"]),
                "diverged" if trial["score"] is None else f"{trial['score']:.1f}",
            ]
            for number, trial in sorted(numbered, key=lambda entry: -(entry[1]["score"] or 0))
        ),
    ]


def tuning_notes(result: Mapping[str, Any]) -> list[str]:
    best, given = result["best"], result["trials"][0]["score"]
    if best["trial"] == 1:
        notes = ["No trial beat the settings as given."]
    else:
        gain = "" if given is None else f" {best['score'] - given:.1f} above the settings as given,"
        notes = [
            f"Trial {best['trial']} is{gain} the best of {len(result['trials'])}. Part of that is "
            "luck: train with its settings for a test score."
        ]
    if any(task["selected_on_test"] for task in result["tasks"].values()):
        notes.append("With --select_on_dev, the split that was tuned on is also the test split.")
    return notes


def _digits(row: Row) -> str:
    return ".2f" if row["metric"] == "rating" else ".1f"


def _verdict(first: str, row: Row) -> str:
    other, lead = row["name"], row["lead"]
    if lead["identical"]:
        return f"{first} and {other} score the same on every example."
    size, ahead = format(abs(lead["value"]), _digits(row)), lead["value"] > 0
    p_value = _p_value(lead["p_value"])
    evidence = f"p {p_value}" if p_value.startswith("<") else f"p = {p_value}"
    if lead["significant"]:
        side = "better" if ahead else "worse"
        return f"{first} is significantly {side} than {other}, by {size} ({evidence})."
    where = "level with" if not float(size) else f"{size} {'above' if ahead else 'below'}"
    return f"{first} is {where} {other}. The difference is not significant ({evidence})."


def _p_value(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.3f}" if value < 0.1 else f"{value:.2f}"
