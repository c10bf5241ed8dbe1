"""A card in words, the same in the terminal and on the entry's page."""

from collections.abc import Mapping
from typing import Any

from casmas_tf.cells.choice import REFERENCE_CELLS
from casmas_tf.data.sources import task_title
from casmas_tf.reports import markdown, verdicts, wording
from casmas_tf.zoo.entries import CARD, PICTURE, RECIPE

Card = Mapping[str, Any]


def score_text(card: Card) -> str:
    """The main test score with its interval, or nothing for a spec."""
    if not (scores := card.get("scores")):
        return ""
    metric = scores["metric"]
    return verdicts.with_interval(scores["test"][metric], scores["test_interval"][metric])


def task_text(card: Card) -> str:
    return task_title(card["task"], card["synthetic"]) if "task" in card else ""


def rows(name: str, card: Card) -> list[tuple[str, str]]:
    """Each fact under its heading."""
    listed = [("Kind", card["kind"]), ("Cell", card["cell"])]
    if card["kind"] != "spec":
        listed += _trained_rows(name, card)
    told = {"Credit": "credit", "Terms": "terms", "Getting the data": "get_data"}
    return listed + [(heading, card[key]) for heading, key in told.items() if card.get(key)]


def page(name: str, card: Card) -> str:
    parts = [f"# {markdown.as_text(name)}", markdown.as_text(card["summary"])]
    parts += [f"![The cell's nodes and edges]({PICTURE})"] * (card["cell"] not in REFERENCE_CELLS)
    parts.append(markdown.table([("", ""), *rows(name, card)]))
    parts.append(f"```python\n{_usage(name, card)}\n```")
    pinned = ", and the outputs for sample inputs" * ("pinned" in card)
    parts.append(f"[{CARD}]({CARD}) also has each file's checksum{pinned}.")
    return "\n\n".join(filter(None, parts)) + "\n"


def _usage(name: str, card: Card) -> str:
    if card["kind"] == "spec":
        return f'cell = casmas_tf.zoo.load_cell("{name}", units=128)'
    return (
        f'cell = casmas_tf.zoo.load_cell("{name}")  # A Keras cell with its weights.\n'
        f'model = casmas_tf.zoo.load_model("{name}")  # Or tf.saved_model.load on this folder.'
    )


def _trained_rows(name: str, card: Card) -> list[tuple[str, str]]:
    scores, recipe = card["scores"], card["recipe"]
    listed = [("Task", task_text(card)), ("Made by", card["made_by"])]
    listed += wording.score_rows(scores)
    if compared := scores.get("comparison", ())[1:]:
        listed += [
            (f"Baseline {row['name']}", verdicts.with_interval(row["score"], row["interval"]))
            for row in compared
        ]
        listed.append(("Verdict", " ".join(verdicts.verdicts(scores["comparison"], "The cell"))))
    listed += [("Note", note) for note in wording.cautions(scores)]
    size = f"{card['weights']:,}; {card['units']} units a direction, inputs of {card['input_size']}"
    listed.append(("Weights", size))
    listed += [("Classes", ", ".join(card.get("classes", ())))] * bool(card.get("classes"))
    listed += [("Features", card.get("features", ""))] * ("features" in card)
    for signature, sides in card["signatures"].items():
        inputs, outputs = (", ".join(map(": ".join, sides[side].items())) for side in sides)
        listed.append((signature, f"{inputs} → {outputs}"))
    imports = ", ".join(["tensorflow", *card["requires"]])
    rebuild = f"casmas zoo build {name} --data=FOLDER, which runs {recipe['command']} with {RECIPE}"
    return [*listed, ("Loads after", f"import {imports}"), ("Retraining", rebuild)]
