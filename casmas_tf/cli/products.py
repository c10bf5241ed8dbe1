"""What `zoo`, `publish`, `export`, `reproduce` and `doctor` print."""

import os
import shlex
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from casmas_tf.cli.printing import tree_rows
from casmas_tf.export.serving_folder import BATCHING, MODELS_CONFIG
from casmas_tf.kinds.registry import metric_named
from casmas_tf.reports.sequences import lost_text
from casmas_tf.terminal import table, wrapped
from casmas_tf.zoo import wording

Record = Mapping[str, Any]


def zoo(result: Record, settings: Any) -> Iterator[str]:
    entries, action = result["entries"], result["action"]
    if action == "show":
        for number, card in enumerate(entries):
            yield from [""] if number else []
            yield from _card(card)
    elif action == "verify":
        yield from table([(f"{e['name']}/{e['version']}", _verified(e)) for e in entries])
    else:
        heading = ("Name", "Kind", "Task", "Test (95% interval)", "Weights", "Summary")
        rows: list[Sequence[str]] = [heading, *map(_line, entries)]
        if action == "build":
            rows = [(age, *row) for age, row in zip(("", "Before", "Built"), rows, strict=True)]
        yield from table(rows)
    if action in ("add", "build"):
        yield f"\nAdded {entries[-1]['path']}."
        if not entries[-1]["credit"] or not entries[-1]["terms"]:
            yield "Note: Before you share it, add a version with --credit and --terms."


def publication(result: Record, settings: Any) -> Iterator[str]:
    rows = [
        (name, str(model["version"]), "new" if model["changed"] else "unchanged")
        for name, model in result["models"].items()
    ]
    yield from table([("Model", "Version", ""), *rows])
    for name, model in result["models"].items():
        if "lost" in model:
            yield f"Note: {name}: {lost_text(model['lost'])}"
    seen = settings.base_path.rstrip("/")
    command = [
        *("tensorflow_model_server", "--rest_api_port=8501"),
        f"--model_config_file={seen}/{MODELS_CONFIG}",
    ]
    if unpadded := result["without_padding"]:
        yield (
            f"Note: The requests of {', '.join(unpadded)} cannot be padded, so serve this folder "
            "without --enable_batching. To batch other models, publish them to another folder."
        )
    else:
        command += ["--enable_batching", f"--batching_parameters_file={seen}/{BATCHING}"]
    in_place = os.path.abspath(seen) == result["serving_dir"]
    mounted = "" if in_place else f", with {result['serving_dir']} mounted at {seen}"
    yield f"\nTo serve them{mounted}:"
    yield f"  {shlex.join(command)}"


def conversion(result: Record, settings: Any) -> Iterator[str]:
    if picked := result.get("frontier"):
        metric = metric_named(picked["metric"])
        yield (
            f"Model {picked['number']} of the frontier: validation {metric.title} "
            f"{metric.text(picked['score'])}, {picked['latency_ms']:g} ms, "
            f"{picked['weights']:,} weights.\n"
        )
    if "converted" not in result:
        yield f"Wrote the SavedModel to {result['output']}. Give that folder as --model."
        return
    scored = [metric_named(result["metric"]).title] if "metric" in result else []
    rows = [["", "Size", "One example", *scored]]
    names = {"saved_model": "SavedModel", "converted": f"{result['runtime']}, {result['weights']}"}
    for key, name in names.items():
        model = result[key]
        costs = f"{model['bytes'] / 1e6:.2f} MB", f"{model['latency_ms']:.2f} ms"
        rows.append([name, *costs, *([f"{model['score']:.2f}"] if scored else [])])
    yield from table(rows)
    checked = result["checked"]
    whose = "of the task's" if checked["own_rows"] else "made-up"
    yield (
        f"\nOn {checked['examples']:,} {whose} examples, {checked['changed']:,} of "
        f"{checked['answers']:,} answers change, and the outputs differ by at most "
        f"{result['largest_difference']:.2g}."
    )
    has_client = "client.py" in result["files"]
    if scored:
        change = result["converted"]["score"] - result["saved_model"]["score"]
        yield f"On {result['examples']:,} test examples, the score changes by {change:+.2f}."
    elif has_client:
        yield "To check it on real rows, and to score it, give the task's data as --tasks."
    yield f"Wrote {', '.join(result['files'])} to {result['output']}."
    if has_client:
        yield f"Try it: python {shlex.quote(os.path.join(result['output'], 'client.py'))} TEXT..."


def paper_tables(result: Record, settings: Any) -> Iterator[str]:
    for paper_table in result["tables"].values():
        rows = [("", "Task", "Measure", "Paper", "Ours (95% interval)")]
        for row in paper_table["rows"]:
            measure = metric_named(row["metric"]).title
            rows.append((row["row"], row["task"], measure, f"{row['paper']:.1f}", _ours(row)))
        yield f"{paper_table['title']}\n"
        yield from table(rows)
        yield f"\n{textwrap.fill(paper_table['note'], 100)}\n"
    if result["changes"]:
        yield f"Note: These are not the paper's settings, but have {shlex.join(result['changes'])}."


def findings(result: Record, settings: Any) -> Iterator[str]:
    rows = [(name, check["status"], check["detail"]) for name, check in result["checks"].items()]
    return table(wrapped(rows))


def has_failed(result: Record) -> bool:
    return any(check["status"] == "failed" for check in result["checks"].values())


def _line(card: Any) -> Sequence[str]:
    version = "" if card["version"] == "1" else f"/{card['version']}"
    return (
        *(card["name"] + version, card["kind"], wording.task_text(card), wording.score_text(card)),
        f"{card['weights']:,}" if "weights" in card else "",
        textwrap.shorten(card["summary"], 70, placeholder=" ..."),
    )


def _card(card: Any) -> Iterator[str]:
    kind, spec, *rest = wording.rows(card["name"], card)
    tree = tree_rows(card["cell"])
    yield f"{card['name']}/{card['version']}   {card['summary']}".rstrip() + "\n"
    yield from table([kind, spec, *tree, *wrapped(rest), ("Folder", card["path"])])


def _verified(card: Any) -> str:
    pinned = ", and the outputs are as pinned" if "pinned" in card else ""
    return f"{len(card['checksums'])} files are whole{pinned}"


def _ours(row: Record) -> str:
    if row["ours"] is None:
        return f"not run: {row['not_run']}"
    if row["interval"]:
        return metric_named(row["metric"]).text(row["ours"], row["interval"])
    return f"{row['ours']:.2f}" if row["metric"] == "hours" else f"{row['ours']:.1f}"
