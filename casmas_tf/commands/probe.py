"""`casmas probe`."""

import dataclasses
import functools
import logging
import os
import tempfile
from pathlib import Path
from typing import Any

from casmas_tf.cells.choice import resolve_cell, shape_of
from casmas_tf.data.columns import ColumnFinder, Columns
from casmas_tf.data.labels import label_key
from casmas_tf.data.sources import Source
from casmas_tf.data.task_lists import single_source
from casmas_tf.errors import UserError
from casmas_tf.files import FORMAT, read_json, write_json
from casmas_tf.kinds.text import answering
from casmas_tf.kinds.text.data import splits as text_splits
from casmas_tf.kinds.text.data.examples import Example
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.data.targets import Target, relabel
from casmas_tf.pipeline import rebuilding, task_building
from casmas_tf.pipeline.model_lookup import ExportedModel, find_model
from casmas_tf.pipeline.run_setup import write_report
from casmas_tf.runs.folder import RunFolder
from casmas_tf.settings import ProbeSettings, TaskSettings

_TWO_WAY = {"0", "1", "entailment", "not_entailment"}

_log = logging.getLogger(__name__)


def run_probe(settings: ProbeSettings) -> dict[str, Any]:
    """Tries a model for shallow cues. On a run's own data, its report gets the findings."""
    source = single_source(settings.tasks) if settings.tasks else None
    model = find_model(settings, source.name if source else "")
    if model.card["kind"] != "pairs":
        raise UserError(
            "probe is for models of texts. 'casmas explain' shows a captioner's attention."
        )
    data = _data(model, source or _own_source(model))
    twins = _twins(settings.twins, model) if settings.twins else None
    folder = rebuilding.run_of(model) if data.fingerprint == model.card["data"] else None
    if folder and not os.access(folder.path, os.W_OK):
        _log.warning("%s is read-only, so its report does not get the findings.", folder.path)
        folder = None

    from casmas_tf.kinds.text.analysis.probes import Probes

    probes = Probes(data, functools.partial(answering.answers, model))
    train = functools.partial(_train_like, model, folder)
    record = {
        "synthetic": data.source.synthetic,
        "form": data.form,
        **probes.scores,
        "probes": {
            "second_alone": probes.second_alone(train)
            if settings.train_second_alone
            else {"skipped": "it was turned off"},
            "cue_words": probes.cue_words(),
            "word_order": probes.word_order(settings.seed),
            "filler": probes.filler(settings.filler),
            "negation": probes.negation(),
            "twins": {**probes.twins(twins), "source": Path(settings.twins).name},
        },
    }
    if folder:
        write_json(folder.probes(model.card["task"]), record)
        write_report(folder, read_json(folder.result))
    return {
        "format": FORMAT,
        "command": "probe",
        "method": "changed_examples",
        "report": folder and str(folder.report),
        "tasks": {data.source.name: record},
    }


def _own_source(model: ExportedModel) -> Source:
    stored = rebuilding.stored_task(model)
    try:
        if stored:
            return Source.parse(stored.source)
    except UserError:
        pass
    gone = f", which is no longer at {stored.source.partition('=')[2]}" if stored else ""
    raise UserError(f"probe needs the data of {model.card['task']}{gone}. Give it as --tasks.")


def _data(model: ExportedModel, source: Source) -> TextData:
    """Split as the model's own was, and labelled as the model spells its classes."""
    of_texts = (
        task_building.kind_of(source, TaskSettings(tasks=str(source)), model.card)
        is task_building.KINDS["pairs"]
    )
    data, target = of_texts and task_building.reload_data(source, model.card), Target.of(model.card)
    if not isinstance(data, TextData) or data.form != model.card.get("form", "pair"):
        raise UserError(f"--tasks: the examples of {source.name} are not of the model's kind.")
    splits = {
        split: relabel(
            dataclasses.replace(data.files.get(split, data.files["train"]), pairs=pairs), target
        )
        for split, pairs in data.splits.items()
    }
    return dataclasses.replace(data, splits=splits, target=target)


def _twins(text: str, model: ExportedModel) -> list[Example]:
    """All labelled rows: a schema's twins are often in different splits."""
    source = Source.parse(text, "--twins")
    finder = ColumnFinder(familiar=Columns.of(model.card), form=model.card.get("form", "pair"))
    files = text_splits.read_source(source, finder, TaskSettings(tasks=text))
    pairs = [pair._replace(label=label_key(pair.label)) for f in files.values() for pair in f.pairs]
    theirs, ours = {pair.label for pair in pairs}, set(map(label_key, model.card["classes"]))
    if not theirs <= ours and not (theirs <= _TWO_WAY and ours & {"entailment", "1"}):
        raise UserError(
            f"--twins: the labels of {text} ({', '.join(sorted(theirs)[:20])}) are not the model's "
            f"({', '.join(model.card['classes'][:20])}), nor 1 and 0 for entailment and the rest."
        )
    return pairs


def _train_like(model: ExportedModel, folder: RunFolder | None, data: TextData) -> dict[str, Any]:
    """Trains the model's cell with its settings. In a run's folder it resumes, and is kept."""
    from casmas_tf.pipeline.outputs import architecture_of
    from casmas_tf.pipeline.stages import Stages

    cell, settings = resolve_cell(model.card["cell"]), rebuilding.settings_of(model)

    def train(stages: Stages) -> dict[str, Any]:
        _log.info("Training the same model without the first text.")
        task = task_building.new_task(data, shape_of(cell), settings)
        stages.train(task, cell, settings)
        test = task.evaluate("test", architecture_of(cell))
        return {"score": test.scores[task.metric], "interval": test.intervals[task.metric]}

    with tempfile.TemporaryDirectory() as scratch:
        home = folder or RunFolder(scratch)
        stages = Stages(home.checkpoints(), home.tensorboard).within(f"probe-{model.card['task']}")
        with home.lock():
            return stages.once(lambda: train(stages), "train")
