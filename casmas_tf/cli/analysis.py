"""What `explain` and `probe` print."""

import shutil
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from casmas_tf.cli.printing import printable, table, wrapped
from casmas_tf.data.sources import task_title
from casmas_tf.kinds.text.analysis import explaining, findings

Record = Mapping[str, Any]


def explanation(result: Record, settings: Any) -> Iterator[str]:
    for number, row in enumerate(result["rows"], start=1):
        yield from [""] * (number > 1)
        yield from _attention(row) if "caption" in row else _attribution(number, row)
    closing = [f"Note: {note}" for note in explaining.notes(result)]
    closing += [f"The page is {settings.html}."] * bool(settings.html)
    yield from [""] * bool(closing) + closing


def probes(result: Record, settings: Any) -> Iterator[str]:
    ((name, record),) = result["tasks"].items()
    yield f"{task_title(name, record['synthetic'])}: {findings.verdict(record)}"
    yield f"{findings.scores(record)}\n"
    rows = [(one.title, "ALARM" * one.alarm, one.text) for one in findings.findings(record)]
    yield from table(wrapped(rows))
    if cues := findings.cue_rows(record):
        yield from ["", *table(cues)]
    if result["report"]:
        yield f"\nThese findings are in {result['report']}."


def _attribution(number: int, row: Record) -> Iterator[str]:
    yield explaining.heading(number, row)
    yield explaining.summary(row)
    methods = explaining.methods(row)
    for place, text in enumerate(row["texts"]):
        names = [explaining.text_name(place, len(row["texts"])), *methods]
        values = ([f"{value:+.2f}" for value in text[method]] for method in methods)
        columns = list(zip(map(printable, text["tokens"]), *values, strict=True))
        for line in _in_lines([f"  {name:<9}" for name in names], columns):
            yield from ["", *table(list(zip(*line, strict=True)), gap=2)]


def _in_lines(first: Sequence[str], columns: Sequence[Sequence[str]]) -> list[list[Sequence[str]]]:
    """As many columns as the terminal has room for, each time after the `first`."""
    lines, room = [[first]], shutil.get_terminal_size((100, 0)).columns
    for column in columns:
        if sum(max(map(len, one)) + 2 for one in [*lines[-1], column]) > room and lines[-1][1:]:
            lines.append([first])
        lines[-1].append(column)
    return lines


def _attention(row: Record) -> Iterator[str]:
    yield f"{row['clip']}: {row['caption']}\n"
    names, rows = explaining.frame_names(row), []
    for word, weights in zip(row["words"], row["attention"], strict=True):
        most = max(range(len(weights)), key=weights.__getitem__)
        rows.append([f"  {word}", names[most], *(f"{weight:.0%}" for weight in weights)])
    yield from table([["", "Most", *names], *rows], gap=2)
