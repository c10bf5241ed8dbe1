"""Comparisons in words and tables, the same in the terminal and in the report."""

from collections.abc import Sequence

from casmas_tf.kinds.registry import metric_named
from casmas_tf.reports import searches, wording
from casmas_tf.runs.records import ComparisonRow, TrainResult
from casmas_tf.terminal import Rows


def comparison_table(rows: Sequence[ComparisonRow], split: str = "test", own: str = "") -> Rows:
    """Returns a heading, and then each contender's score and the first one's lead over it.

    `own` replaces the first contender's name.
    """
    metric = metric_named(rows[0]["metric"])
    score = f"{split.capitalize()} {metric.title} (95% interval)"
    table = [["", score, "Seeds", "Non-identity nodes", "Lead of the first", "p"]]
    for row in rows:
        spread, lead = row["spread"], row.get("lead")
        table.append(
            [
                own if own and row is rows[0] else row["name"],
                metric.text(row["score"], row["interval"]),
                "1" if spread is None else f"{len(row['by_seed'])}, ± {metric.text(spread)}",
                "" if row["nonlinear_nodes"] is None else str(row["nonlinear_nodes"]),
                metric.text(lead["value"], lead["interval"], signed=True) if lead else "",
                _p_value(lead["p_value"]) if lead else "",
            ]
        )
    if own == "model":  # The nodes of one member say little about an ensemble.
        table = [[*line[:3], *line[4:]] for line in table]
    return table if len(rows) > 1 else [line[:-2] for line in table]


def verdicts(rows: Sequence[ComparisonRow], subject: str = "") -> list[str]:
    """Returns a sentence for each comparison. `subject` replaces the first contender's name."""
    return [_verdict(subject or rows[0]["name"], row) for row in rows[1:]]


def comparison_cautions(rows: Sequence[ComparisonRow]) -> list[str]:
    notes, differing = [], [row for row in rows[1:] if not row["lead"]["identical"]]
    if caution := metric_named(rows[0]["metric"]).caution:
        notes.append(caution)
    elif len(rows[0]["by_seed"]) == 1 and any(len(row["by_seed"]) == 1 for row in differing):
        notes.append(
            "With one seed, a verdict is about these trained models, and may change with the "
            "seed. --seeds=3 or more allows for that."
        )
    if len(rows) > 2:
        notes.append(f"p allows for {len(rows) - 1} comparisons (Holm). The intervals do not.")
    return notes


def run_cautions(result: TrainResult) -> list[str]:
    """Returns every caution about a `search` or `train` run, each once."""
    tasks, notes = result["tasks"], []
    for name, task in tasks.items():
        notes += [f"{name}: {note}" if len(tasks) > 1 else note for note in wording.cautions(task)]
        notes += comparison_cautions(task["comparison"])
    return list(dict.fromkeys(notes + searches.cautions(result)))


def _verdict(first: str, row: ComparisonRow) -> str:
    other, lead, metric = row["name"], row["lead"], metric_named(row["metric"])
    if lead["identical"]:
        return f"{first} and {other} score the same on every example."
    size, p_value = metric.text(abs(lead["value"])), _p_value(lead["p_value"])
    evidence = f"p {p_value}" if p_value.startswith("<") else f"p = {p_value}"
    if lead["significant"]:
        side = "better" if lead["value"] > 0 else "worse"
        return f"{first} is significantly {side} than {other}, by {size} ({evidence})."
    side = "above" if metric.oriented(lead["value"]) > 0 else "below"
    where = f"{size} {side}" if float(size) else "level with"
    return f"{first} is {where} {other}. The difference is not significant ({evidence})."


def _p_value(value: float) -> str:
    return "< 0.001" if value < 0.001 else f"{value:.3f}" if value < 0.1 else f"{value:.2f}"
