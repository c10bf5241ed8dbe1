"""What `casmas inspect` prints."""

from collections.abc import Iterator, Mapping
from typing import Any

from casmas_tf.cli.printing import table
from casmas_tf.data.sources import task_title
from casmas_tf.kinds.captions.data.names import some
from casmas_tf.kinds.text.data.layouts import FORMS
from casmas_tf.reports import wording

_OVERLAPS = {
    "train": "also in train",
    "validation": "also in validation",
    "first_text": "first text in train",
    "group": "group in train",
}


def inspection(result: Mapping[str, Any], settings: Any) -> Iterator[str]:
    for number, (name, task) in enumerate(result["tasks"].items()):
        yield "\n" * bool(number) + f"Task {task_title(name, task['synthetic'])}\n"
        yield from (_clips if task["kind"] == "captions" else _pairs)(task)


def _pairs(task: Mapping[str, Any]) -> Iterator[str]:
    for file in task["files"]:
        yield from _file_lines(file)
    yield f"Read as {FORMS[task['form']]}, scored by {wording.metric_name(task['metric'])}\n"
    rows, sizes = _split_rows(task, examples=task["examples"]), task["examples"].items()

    def shares(counts: Mapping[str, int]) -> list[str]:
        return [
            f"{counts[s]:,} ({counts[s] / size:.0%})" if s in counts else "" for s, size in sizes
        ]

    for label in task["labels"]["train"]:
        rows.append([f"  {label}", *shares({s: own[label] for s, own in task["labels"].items()})])
    if spans := task.get("scores"):
        rows.append(["scores", *(f"{low:g} to {high:g}" for low, high in spans.values())])
    rows += [[_OVERLAPS[kind], *shares(counts)] for kind, counts in task["overlap"].items()]
    yield from table(rows)
    yield ""
    rows = [["tokens in train", "mean", "longest", f"cut at {task['max_tokens']}", "tokens lost"]]
    for side, lengths in task["lengths"].items():
        rows.append([*_length_row(side, lengths, "texts"), f"{lengths['lost']:.1%}"])
    yield from table(rows)
    for caution in wording.lopsided_cautions(task["metric"], task["labels"]["train"]):
        yield f"Note: {caution}"


def _clips(task: Mapping[str, Any]) -> Iterator[str]:
    for file in task["files"]:
        passed = "".join(f"; {count:,} rows {why}" for why, count in file["passed_over"].items())
        yield f"{file['path']}\n  captions, read as {file['layout']}{passed}"
    if features := task["features"]:
        recipe = features["extraction"]
        maker = ", ".join(recipe["backbones"]) if recipe else "elsewhere"
        origin = f", from {maker}" * (not task["synthetic"])
        yield f"{features['path']}\n  features, {features['width']:,} wide{origin}"
    else:
        yield f"{task['videos']}\n  videos, whose features a run extracts once"
    for reason, names in task["left_out"].items():
        yield f"  left out: {len(names):,} with {reason} ({some(names)})"
    yield ""
    yield from table(_split_rows(task, clips=task["examples"], captions=task["captions"]))
    yield ""
    over = {
        "words": f"captions over {task['max_words']}",
        "frames": f"clips over {task['max_frames']}",
    }
    rows = [_length_row(name, lengths, over[name]) for name, lengths in task["lengths"].items()]
    yield from table([["in train", "mean", "longest", "shortened"], *rows])


def _split_rows(task: Mapping[str, Any], **counted: Mapping[str, int]) -> list[list[str]]:
    rows = [
        [name, *(f"{count:,}" for count in counts.values())] for name, counts in counted.items()
    ]
    return [["", *task["examples"]], ["from", *task["origins"].values()], *rows]


def _length_row(name: str, lengths: Mapping[str, float], unit: str) -> list[str]:
    mean, longest, cut = (lengths[key] for key in ("mean", "longest", "cut"))
    return [f"  {name}", f"{mean:.1f}", f"{longest:,}", f"{cut:,} {unit}"]


def _file_lines(file: Mapping[str, Any]) -> Iterator[str]:
    columns = ", ".join(f"{role} = {name}" for role, name in file["columns"].items() if name)
    yield f"{file['path']}\n  {file['pairs']:,} labelled rows; {columns}"
    for reason, rows in file["left_out"].items():
        lines = ", ".join(map(str, rows["first_lines"][:5])) + ", ..." * (rows["count"] > 5)
        yield f"  left out: {rows['count']:,} with {reason} (line {lines})"
    yield ""
