"""Converts an export for another runtime, and measures the result against the SavedModel."""

import contextlib
import dataclasses
import functools
import logging
import math
import re
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from casmas_tf.cells.choice import is_network, is_pretrained, resolve_cell
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.export.cards import members_of
from casmas_tf.export.models import ExportedModel
from casmas_tf.export.portable.comparing import Answer, Answers, Comparison, compared
from casmas_tf.export.portable.contents import Contents
from casmas_tf.export.portable.runtime import Runtime
from casmas_tf.export.samples import input_specs, sample_inputs
from casmas_tf.extras import import_extra
from casmas_tf.files import absolute, read_json, replacing, write_json
from casmas_tf.kinds.abilities import Portable
from casmas_tf.kinds.registry import kind_named, reload_data, require
from casmas_tf.products import rebuilding
from casmas_tf.settings import EvaluateSettings, ExportSettings

MANIFEST = "model.json"
_SUFFIXES = {"onnx": ".onnx", "litert": ".tflite"}
_PACKAGES = {"onnx": ("onnxruntime", "onnx", "farmhash"), "litert": ("ai_edge_litert", "farmhash")}
_TOLERANCES = {False: 1e-3, True: 0.1}  # How far a number may move, without and with --int8.
# The share of the answers that may change. Made-up examples leave a model near a tie more often.
_MOST_CHANGED, _MOST_CHANGED_IF_MADE_UP = 0.02, 0.1
_MADE_UP = "made-up"
_MOST_OF_A_SPLIT, _MADE_UP_EXAMPLES, _TIMED = 2000, 200, 5
_CELL_EXAMPLES, _CELL_STEPS = 50, 20

_log = logging.getLogger(__name__)

Ask = Callable[[Sequence[Any]], Answers]


class Checked(TypedDict):
    """The `examples` on which both models were compared, and how many `answers` have `changed`.

    Attributes:
        own_rows: Whether they are the task's rows, and not made up.
    """

    own_rows: bool
    examples: int
    answers: int
    changed: int


class Measured(TypedDict):
    """The size of the files, the time of one example, and the main metric on the test split."""

    bytes: int
    latency_ms: float
    score: NotRequired[float]


class Converted(TypedDict):
    """`metric` and `examples` are there if the models were scored."""

    output: str
    task: str
    files: list[str]
    largest_difference: float
    checked: Checked
    saved_model: Measured
    converted: Measured
    metric: NotRequired[str]
    examples: NotRequired[int]


def export(model: ExportedModel, settings: ExportSettings, source: Source | None) -> Converted:
    """Fills `--output`, which appears only once the real runtime has given the right answers."""
    output = absolute(settings.output)
    _require_convertible(model)
    _require_free(output)
    for package in _PACKAGES[settings.format]:
        import_extra(package, "export")
    import tensorflow as tf

    with tf.device("CPU:0"):  # In a GPU's TensorFloat-32, the SavedModel would be less exact.
        return _converted(model, settings, source, output)


def _converted(
    model: ExportedModel, settings: ExportSettings, source: Source | None, output: Path
) -> Converted:
    contents, own_rows = _contents(model, settings), _own_rows(model, source)
    if contents.pieces:
        import_extra("tokenizers", "export")
    files = {name: name + _SUFFIXES[settings.format] for name in contents.graphs}
    with _new_folder(output) as folder:
        _log.info("Converting %s.", model.path)
        with _refusing(model, settings):
            _write(contents, files, folder, settings)
            client = contents.client.Model(folder) if contents.client else None
            stand_in = dataclasses.replace(model, client=client)
            theirs, ours, made_up = (
                _model_calls(model, stand_in) if client else _cell_calls(model, folder, files)
            )
            _log.info("Comparing the answers of both models. With an encoder, that takes minutes.")
            found = [
                _checked(name, theirs(examples), ours(examples), settings)
                for name, examples in (own_rows or {_MADE_UP: made_up}).items()
            ]
        result: Converted = {
            "output": str(output),
            "task": model.card["task"],
            "files": sorted(path.name for path in folder.iterdir()),
            "largest_difference": max(one.largest for one in found),
            "checked": {
                "own_rows": bool(own_rows),
                "examples": sum(map(len, own_rows.values())) or len(made_up),
                "answers": sum(one.answers for one in found),
                "changed": sum(one.changed for one in found),
            },
            "saved_model": _measured(model.path, theirs, made_up),
            "converted": _measured(folder, ours, made_up),
        }
        try:
            if source:
                _add_scores(result, model, stand_in, source)
        except UserError as error:
            if settings.tasks:
                raise
            _log.warning("The run's own data cannot be scored any more. %s", error)
    return result


def _own_rows(model: ExportedModel, source: Source | None) -> dict[str, Sequence[Any]]:
    """Returns examples from all over each of the task's splits. Their labels are never used."""
    if not source:
        return {}
    try:
        data = reload_data(source, kind_named(model.card["kind"]).description_of(model))
    except UserError as error:
        _log.warning("The conversion cannot be checked on the rows of %s. %s", source.name, error)
        return {}
    return {
        split: examples[:: math.ceil(len(examples) / _MOST_OF_A_SPLIT)]
        for split, examples in data.splits.items()
        if examples and not (split == "test" and data.selects_on_test)
    }


def _checked(name: str, expected: Answers, found: Answers, settings: ExportSettings) -> Comparison:
    """Each split is judged by itself, because a model is surer of the rows that it has learned."""
    comparison = compared(expected, found, _TOLERANCES[settings.int8])
    most = _MOST_CHANGED_IF_MADE_UP if name == _MADE_UP else _MOST_CHANGED
    if comparison.exceeds(most):
        raise ValueError(
            f"it changes {comparison.changed:,} of {comparison.answers:,} answers to {name} "
            f"examples, which is more than {most:.0%}, and outputs differ by up to "
            f"{comparison.largest:.2g}. {'Export it without --int8' if settings.int8 else ''}"
        )
    return comparison


def _add_scores(
    result: Converted, model: ExportedModel, stand_in: ExportedModel, source: Source
) -> None:
    _log.info("Scoring both models on %s.", source.name)
    settings = EvaluateSettings(model=str(model.path), tasks=[str(source)])
    for own, measured in ((model, result["saved_model"]), (stand_in, result["converted"])):
        scores = kind_named(model.card["kind"]).trained_model(own).evaluate(source, settings)
        result["metric"], result["examples"] = scores["metric"], scores["examples"]["test"]
        measured["score"] = scores["test"][scores["metric"]]
    for note in scores.get("notes", ()):
        _log.warning("%s", note)


def _require_convertible(model: ExportedModel) -> None:
    if not model.is_cell:
        require(model.card["kind"], Portable, "export")
    used: list[Any] = [member for member in members_of(model.card) if member["weight"]]
    reads_encoder = "encoder" in model.card and any(map(is_network, used or [model.card]))
    if is_pretrained(model.card["cell"]) or reads_encoder:
        raise UserError(
            f"{model.path} cannot be converted, because it holds a pretrained encoder that is not "
            "shared by members. Train it by a model search or as --cell=tuned, with an encoder of "
            "the BERT family, or train a small model with this one as its --teacher."
        )


def _require_free(output: Path) -> None:
    """An earlier conversion may be replaced, unless the user has added files to its folder."""
    ours = {"__pycache__"}
    with contextlib.suppress(UserError):
        ours |= set(read_json(output / MANIFEST).get("written", ()))
    if output.is_file() or any(path.name not in ours for path in output.glob("*")):
        raise UserError(f"--output: {output} holds other files. Name a new or an empty folder.")


@contextlib.contextmanager
def _new_folder(path: Path) -> Iterator[Path]:
    """If anything fails, even the parent folders that were made for it are removed."""
    missing = [parent for parent in path.parents if not parent.exists()]
    try:
        with replacing(path) as scratch:
            scratch.mkdir()
            yield scratch
    finally:
        for parent in missing if not path.exists() else ():
            with contextlib.suppress(OSError):
                parent.rmdir()


@contextlib.contextmanager
def _refusing(model: ExportedModel, settings: ExportSettings) -> Iterator[None]:
    """The converters and the runtimes raise errors of many types."""
    try:
        yield
    except (UserError, OSError):
        raise
    except Exception as error:
        # LiteRT's converter names the cause after "error:", between pages of source locations.
        lines = re.findall(r"error: (.+)", str(error)) or [str(error)]
        cause = " ".join(lines[0].split())[:400].rstrip(".")
        raise UserError(
            f"{model.path} cannot be converted to {settings.format}: {cause}."
        ) from None


def _contents(model: ExportedModel, settings: ExportSettings) -> Contents:
    if not model.is_cell:
        build_model = functools.partial(rebuilding.as_exported, model)
        return require(model.card["kind"], Portable, "export").portable(model, build_model)
    from casmas_tf.cells.shared_weights import SharedWeights
    from casmas_tf.export.portable.recurrences import cell_contents

    inputs = input_specs(model.loaded.signatures["serving_default"])
    shared = SharedWeights(resolve_cell(model.card["cell"]), units=model.card["units"], seed=0)
    encoder = shared.encoder("encoder", input_size=inputs["inputs"].shape[2]).extract()
    for ours, theirs in zip(encoder.variables.values(), model.loaded.weights, strict=False):
        ours.assign(theirs)  # In a zoo entry, the front end's weights follow.
    return cell_contents(encoder, batch=1 if settings.format == "litert" else None)


def _write(
    contents: Contents, files: Mapping[str, str], folder: Path, settings: ExportSettings
) -> None:
    from casmas_tf.export.portable.converting import convert

    for name, graph in contents.graphs.items():
        convert(graph, folder / files[name], int8=settings.int8)
    contents.write_client(folder)
    written = sorted([MANIFEST, *(path.name for path in folder.iterdir())])
    write_json(
        folder / MANIFEST, {"files": files, "written": written, **contents.settings}, indent=None
    )


def _model_calls(model: ExportedModel, stand_in: ExportedModel) -> tuple[Ask, Ask, Sequence[Any]]:
    """Returns a call of the SavedModel, one of the conversion, and made-up examples for both."""
    kind = require(model.card["kind"], Portable, "export")
    return (
        functools.partial(kind.answers_to_compare, model),
        functools.partial(kind.answers_to_compare, stand_in),
        kind.made_up_examples(model, _MADE_UP_EXAMPLES),
    )


def _cell_calls(
    model: ExportedModel, folder: Path, files: Mapping[str, str]
) -> tuple[Ask, Ask, Sequence[Any]]:
    """Like `_model_calls`. An example is a whole sequence, and a step if the cell has one."""
    names = {"sequence": "serving_default", "step": "step"}
    signatures = {name: model.loaded.signatures[names[name]] for name in files}
    specs = {name: input_specs(signature) for name, signature in signatures.items()}
    generator = np.random.default_rng(0)

    def drawn(name: str, spread: float) -> dict[str, np.ndarray]:
        return {
            key: one if key == "lengths" else generator.normal(0, spread, one.shape).astype("f4")
            for key, one in sample_inputs(specs[name], {}, rows=1, steps=_CELL_STEPS).items()
        }

    def ask(graphs: Mapping[str, Any], examples: Sequence[Any]) -> Answers:
        keys, answers = ("outputs", "output", "state", "next_state"), []
        for example in examples:
            found = [graphs[name](inputs) for name, inputs in example.items()]
            row = np.concatenate([np.ravel(one[k]) for one in found for k in keys if k in one])
            answers.append(Answer(None, row, max(float(np.abs(row).max()), 1.0)))
        return dict(enumerate(answers))

    saved = {n: lambda given, n=n: signatures[n](**given) for n in files}
    runtimes = {name: Runtime(folder / file) for name, file in files.items()}
    spreads = np.linspace(1, 0.1, _CELL_EXAMPLES)
    examples = [{name: drawn(name, spread) for name in files} for spread in spreads]
    return functools.partial(ask, saved), functools.partial(ask, runtimes), examples


def _measured(folder: Path, ask: Ask, examples: Sequence[Any]) -> Measured:
    from casmas_tf.export.timing import latency_of

    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    times = [latency_of(functools.partial(ask, [one])) for one in examples[:_TIMED]]
    return {"bytes": size, "latency_ms": round(statistics.median(times), 3)}
