"""`casmas explain` for texts: what each token adds to an answer, as data and in words."""

import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from casmas_tf.bars import Bar
from casmas_tf.export.cards import members_of
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.abilities import first_rows
from casmas_tf.kinds.text import predicting
from casmas_tf.kinds.text.analysis.cues import find_cues
from casmas_tf.kinds.text.answering import Answerer
from casmas_tf.kinds.text.data.questions import Question
from casmas_tf.kinds.text.data.targets import Target
from casmas_tf.kinds.text.description import described, has_fields
from casmas_tf.settings import ExplainSettings
from casmas_tf.terminal import printable, table

Row = Mapping[str, Any]
METHODS = {"gradients": "Integrated gradients", "occlusion": "Occlusion"}
_LEADING_SHARE = 0.8


class Token(NamedTuple):
    word: str
    text: int
    value: float


def explain(
    model: ExportedModel, settings: ExplainSettings, build_model: Callable[[], Any]
) -> dict[str, Any]:
    """Implements `abilities.Explains.explain` for texts."""
    questions, target = predicting.questions(model, settings), Target.of(model.card)
    asked, classes = questions.asked[: first_rows(len(questions.asked), settings)], target.classes
    answers, rows = Answerer(model).answers(asked), []

    attribute = _attributor(model, build_model)
    counted = Bar(asked, "explain", unit=" rows", delay=10)
    for question, ids, answer in zip(counted, questions.ids, answers, strict=False):
        shares = list(answer.get("probabilities", {"": 0}).values())
        is_single = classes and not target.is_multi_label
        place = classes.index(answer["label"]) if is_single else shares.index(max(shares))
        explained = {"explained": classes[place]} if target.is_multi_label else {}
        rows.append({"ids": ids, **answer, **explained, **attribute(question, place)})
    of_pairs = classes and described(model)["form"] in ("pair", "marked")
    return {"method": "attribution", "rows": rows, "cues": _leading_cues(rows) if of_pairs else []}


def _attributor(
    model: ExportedModel, build_model: Callable[[], Any]
) -> Callable[[Question, int], dict[str, Any]]:
    from casmas_tf.kinds.text.analysis.attribution import Attributor
    from casmas_tf.kinds.text.analysis.removal import Remover

    if members_of(model.card) or has_fields(described(model)):
        return Remover(model)
    rebuilt = build_model()
    network = rebuilt.network.extract()
    model.copy_weights_to(network.weights)
    attributor = Attributor(network, rebuilt.preprocessor.reader, rebuilt.objective)
    return lambda question, answer: attributor(question.texts, answer)


def _leading_cues(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Finds words that predict the answer, and are the strongest token in most of their rows."""
    examples = [[text["tokens"] for text in row["texts"]] for row in rows]
    leading = []
    for cue in find_cues(examples, [row["label"] for row in rows]):
        tops = [strongest(rows[place], 1) for place in cue.within(examples)]
        leads = sum((one.text, one.word) == (cue.text, cue.word) for top in tops for one in top)
        if leads >= _LEADING_SHARE * cue.examples:
            leading.append({**cue._asdict(), "leads": leads})
    return leading


def methods(row: Row) -> list[str]:
    return [method for method in METHODS if method in row["texts"][0]]


def strongest(row: Row, count: int = 3) -> list[Token]:
    """The tokens that speak most for the answer, by the first of the methods."""
    tokens = [
        Token(word, place, value)
        for place, text in enumerate(row["texts"])
        for word, value in zip(text["tokens"], text[methods(row)[0]], strict=True)
        if value > 0
    ]
    return sorted(tokens, key=lambda token: -token.value)[:count]


def text_name(place: int, count: int) -> str:
    if count > 2 and place:
        return f"choice {place}"
    return ("first", "second")[place] if count > 1 else "text"


def heading(number: int, row: Row) -> str:
    ids = ", ".join(f"{name} {value}" for name, value in row["ids"].items())
    if "score" in row:
        return f"{ids or f'Row {number}'}: {row['score']:.2f}"
    label = row.get("explained", row["label"])
    return f"{ids or f'Row {number}'}: {label} ({row['probabilities'][label]:.0%})"


def summary(row: Row) -> str:
    what = "The score is" if "score" in row else "The log-odds are"
    text = f"{what} {row['evidence']:+.2f}, and {row['blank_evidence']:+.2f} with all tokens blank."
    named = ", ".join(f'"{token.word}" {token.value:+.2f}' for token in strongest(row))
    return f"{text} Strongest: {named}." if named else text


def notes(result: Row) -> list[str]:
    rows = result["rows"]
    found = [
        f'The model leans on "{cue["word"]}" in the {text_name(cue["text"], 2)} text. It is the '
        f"strongest token in {cue['leads']} of the {cue['examples']} rows that have it, and "
        f"{cue['share']:.0%} of them are answered {cue['label']}. 'casmas probe' looks further."
        for cue in result["cues"]
    ]
    if "gradients" not in methods(rows[0]):
        found.append("A fine-tuned transformer is explained by occlusion alone.")
    return found


def lines(row: Row, number: int) -> Iterator[str]:
    """Yields a row's answer, and then its tokens above their attributions."""
    yield heading(number, row)
    yield summary(row)
    for place, text in enumerate(row["texts"]):
        names = [text_name(place, len(row["texts"])), *methods(row)]
        values = ([f"{value:+.2f}" for value in text[method]] for method in methods(row))
        columns = list(zip(map(printable, text["tokens"]), *values, strict=True))
        for line in _in_lines([f"  {name:<9}" for name in names], columns):
            yield from ["", *table(list(zip(*line, strict=True)), gap=2)]


def _in_lines(first: Sequence[str], columns: Sequence[Sequence[str]]) -> list[list[Sequence[str]]]:
    """Breaks columns into lines that fit the terminal. Each line begins with the `first` column."""
    lines, room = [[first]], shutil.get_terminal_size((100, 0)).columns
    for column in columns:
        if sum(max(map(len, one)) + 2 for one in [*lines[-1], column]) > room and lines[-1][1:]:
            lines.append([first])
        lines[-1].append(column)
    return lines
