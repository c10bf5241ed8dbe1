"""`casmas explain`."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import tqdm

from casmas_tf.errors import UserError
from casmas_tf.files import FORMAT, absolute, write_text
from casmas_tf.kinds.captions import answering as captioning
from casmas_tf.kinds.kind import Record
from casmas_tf.kinds.text import answering
from casmas_tf.kinds.text.analysis.cues import find_cues
from casmas_tf.kinds.text.analysis.explaining import strongest
from casmas_tf.kinds.text.data.questions import Questions
from casmas_tf.pipeline import rebuilding
from casmas_tf.pipeline.model_lookup import ExportedModel, find_model
from casmas_tf.settings import ExplainSettings

_LEADING_SHARE = 0.8

_log = logging.getLogger(__name__)


def run_explain(settings: ExplainSettings) -> dict[str, Any]:
    """Each row's answer with what each token adds to it, or each caption with its attention."""
    model = find_model(settings)
    explain = _texts if model.card["kind"] == "pairs" else _clips
    result = {
        "format": FORMAT,
        "command": "explain",
        "task": model.card["task"],
        "synthetic": model.card["synthetic"],
        **explain(model, settings),
    }
    if settings.html:
        from casmas_tf.reports.report import render_page

        write_text(absolute(settings.html), render_page("explanation", result=result))
    return result


def _texts(model: ExportedModel, settings: ExplainSettings) -> Record:
    questions = _questions(model, settings)
    texts = questions.texts[: settings.rows or None]
    _say_if_cut(len(texts), len(questions.texts))
    answers, classes = answering.answers(model, texts), model.card["classes"]

    from casmas_tf.kinds.text.analysis.attribution import Attributor

    task = rebuilding.rebuilt(model)
    attribute = Attributor(task.model, task.reader, task.objective)
    counted = tqdm.tqdm(texts, "explain", unit=" rows", delay=10, mininterval=2)
    rows = [
        {"ids": ids, **answer, **attribute(own, classes.index(answer["label"]) if classes else 0)}
        for own, ids, answer in zip(counted, questions.ids, answers, strict=False)
    ]
    of_pairs = classes and model.card.get("form", "pair") in ("pair", "marked")
    return {"method": "attribution", "rows": rows, "cues": _leading_cues(rows) if of_pairs else []}


def _questions(model: ExportedModel, settings: ExplainSettings) -> Questions:
    if settings.input:
        return answering.questions(model, settings)
    texts = (settings.first, settings.second) if settings.second else (settings.first,)
    if len(texts) != (wanted := model.card.get("texts", 2)):
        ways = {1: "--first alone", 2: "--first and --second"}
        raise UserError(f"This model needs {ways.get(wanted, 'a file of choices as --input')}.")
    return Questions([texts], [{}])


def _leading_cues(rows: Sequence[Record]) -> list[Record]:
    """Words that predict the answer, and are also the strongest token nearly wherever they are."""
    examples = [[text["tokens"] for text in row["texts"]] for row in rows]
    leading = []
    for cue in find_cues(examples, [row["label"] for row in rows]):
        tops = [strongest(rows[place], 1) for place in cue.within(examples)]
        leads = sum((one.text, one.word) == (cue.text, cue.word) for top in tops for one in top)
        if leads >= _LEADING_SHARE * cue.examples:
            leading.append({**cue._asdict(), "leads": leads})
    return leading


def _clips(model: ExportedModel, settings: ExplainSettings) -> Record:
    if not settings.input:
        raise UserError("A captioner needs --input: a video, a file of features, or a folder.")
    clips = captioning.clips_in(model, absolute(settings.input))
    chosen = list(itertools.islice(clips.items(), settings.rows or None))
    _say_if_cut(len(chosen), len(clips))
    task, rows = rebuilding.rebuilt(model), []
    for name, read in chosen:
        clip = read()
        (row,) = task.attended(task.model, clip.features, np.array([len(clip.features)], "int32"))
        rows.append({"clip": name, **row, **clip.record})
    return {"method": "attention", "rows": rows}


def _say_if_cut(shown: int, total: int) -> None:
    if not total:
        raise UserError("--input has no rows.")
    if shown < total:
        _log.info("Explaining the first %d of %s. --rows=0 takes all.", shown, f"{total:,}")
