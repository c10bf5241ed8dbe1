"""A card in words, the same in the terminal and on the entry's page."""

from casmas_tf.cells.choice import cell_names
from casmas_tf.data.sources import task_title
from casmas_tf.export.cards import CELL, members_of
from casmas_tf.kinds.abilities import ExportsCell
from casmas_tf.kinds.registry import kind_named, metric_named
from casmas_tf.reports import markdown, verdicts, wording
from casmas_tf.zoo.entries import PICTURE, RECIPE
from casmas_tf.zoo.records import CARD, SPEC_ONLY, ZooCard


def score_text(card: ZooCard) -> str:
    """The main test score with its interval, or nothing for a spec."""
    return wording.main_score(card["scores"]) if "scores" in card else ""


def task_text(card: ZooCard) -> str:
    return task_title(card["task"], card["synthetic"]) if "task" in card else ""


def rows(name: str, card: ZooCard) -> list[tuple[str, str]]:
    """Each fact under its heading."""
    listed = [("Kind", card["kind"]), ("Best cell" if members_of(card) else "Cell", card["cell"])]
    if card["kind"] != SPEC_ONLY:
        listed += _trained_rows(name, card)
    listed += [("Credit", card["credit"]), ("Terms", card["terms"])]
    return [row for row in [*listed, ("Getting the data", card.get("get_data", ""))] if row[1]]


def page(name: str, card: ZooCard) -> str:
    parts = [f"# {markdown.as_text(name)}", markdown.as_text(card["summary"])]
    if card["cell"] not in cell_names():
        parts.append(f"![The cell's nodes and edges]({PICTURE})")
    parts.append(markdown.table([("", ""), *rows(name, card)]))
    parts.append(f"```python\n{_usage(name, card)}\n```")
    pinned = ", and the outputs for sample inputs" if "pinned" in card else ""
    parts.append(f"[{CARD}]({CARD}) also has each file's checksum{pinned}.")
    return "\n\n".join(filter(None, parts)) + "\n"


def _usage(name: str, card: ZooCard) -> str:
    if card["kind"] == SPEC_ONLY:
        return f'cell = casmas_tf.zoo.load_cell("{name}", units=128)'
    has_cell = isinstance(kind_named(card["scores"]["kind"]), ExportsCell)
    model = f'model = casmas_tf.zoo.load_model("{name}")  # Or tf.saved_model.load on this folder.'
    if not has_cell or (members_of(card) and card["kind"] != CELL):
        return model
    return f'cell = casmas_tf.zoo.load_cell("{name}")  # A Keras cell with its weights.\n{model}'


def _trained_rows(name: str, card: ZooCard) -> list[tuple[str, str]]:
    scores, recipe = card["scores"], card["recipe"]
    listed = [("Task", task_text(card)), ("Made by", card["made_by"])]
    listed += [(heading, text) for heading, text in wording.score_rows(scores)]
    compared = scores.get("comparison", [])
    for row in compared[1:]:
        score = metric_named(row["metric"]).text(row["score"], row["interval"])
        listed.append((f"Baseline {row['name']}", score))
    subject = "The model" if members_of(card) else "The cell"
    listed.append(("Verdict", " ".join(verdicts.verdicts(compared, subject))))
    listed += [("Note", note) for note in wording.cautions(scores)]
    cell = f"; {card['units']} units a direction, inputs of {card['input_size']}"
    listed.append(("Weights", f"{card['weights']:,}{cell if card['units'] else ''}"))
    listed.append(("Pretrained encoder", card.get("encoder", "")))
    listed.append(("Classes", ", ".join(card.get("classes", ()))))
    listed.append(("Features", card.get("features", "")))
    for signature, sides in card["signatures"].items():
        inputs, outputs = (", ".join(map(": ".join, sides[side].items())) for side in sides)
        listed.append((signature, f"{inputs} → {outputs}"))
    imports = ", ".join(["tensorflow", *card["requires"]])
    rebuild = f"casmas zoo build {name} --data=FOLDER, which runs {recipe['command']} with {RECIPE}"
    return [*listed, ("Loads after", f"import {imports}"), ("Retraining", rebuild)]
