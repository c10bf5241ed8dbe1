"""Converts an export for another runtime, and measures the result against the SavedModel."""

import contextlib
import dataclasses
import functools
import logging
import re
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NotRequired, TypedDict

import numpy as np

from casmas_tf.cells.choice import LINEAR, is_pretrained, resolve_cell, shape_of
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.export.cards import members_of
from casmas_tf.export.models import ExportedModel
from casmas_tf.export.portable.contents import Contents
from casmas_tf.export.portable.runtime import Runtime
from casmas_tf.export.samples import input_specs, sample_inputs
from casmas_tf.features.extras import import_extra
from casmas_tf.files import absolute, read_json, replacing, write_json
from casmas_tf.kinds.abilities import Portable
from casmas_tf.kinds.registry import kind_named, require
from casmas_tf.pipeline import rebuilding
from casmas_tf.settings import EvaluateSettings, ExportSettings

MANIFEST = "model.json"
_SUFFIXES = {"onnx": ".onnx", "litert": ".tflite"}
_PACKAGES = {"onnx": ("onnxruntime", "onnx", "farmhash"), "litert": ("ai_edge_litert", "farmhash")}
_SAMPLES, _TOLERANCE, _CELL_STEPS = 5, 1e-3, 20

_log = logging.getLogger(__name__)

Ask = Callable[[], np.ndarray]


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
    contents = _contents(model, settings)
    files = {name: name + _SUFFIXES[settings.format] for name in contents.graphs}
    with _new_folder(output) as folder:
        _log.info("Converting %s.", model.path)
        with _refusing(model, settings):
            _write(contents, files, folder, settings)
            client = contents.client.Model(folder) if contents.client else None
            stand_in = dataclasses.replace(model, client=client)
            samples = _samples(model, stand_in) if client else _cell_samples(model, folder, files)
            difference = float(
                np.max([np.abs(ours() - theirs()).max() for theirs, ours in samples])
            )
            if not difference <= (np.inf if settings.int8 else _TOLERANCE):
                raise ValueError(f"its answers differ from the SavedModel's by {difference:.2g}")
        result: Converted = {
            "output": str(output),
            "task": model.card["task"],
            "files": sorted(path.name for path in folder.iterdir()),
            "largest_difference": difference,
            "saved_model": _measured(model.path, [theirs for theirs, _ in samples]),
            "converted": _measured(folder, [ours for _, ours in samples]),
        }
        try:
            if source:
                _add_scores(result, model, stand_in, source)
        except UserError as error:
            if settings.tasks:
                raise
            _log.warning("The run's own data cannot be scored any more. %s", error)
    return result


def _add_scores(
    result: Converted, model: ExportedModel, stand_in: ExportedModel, source: Source
) -> None:
    _log.info("Scoring both models on %s.", source.name)
    settings = EvaluateSettings(model=str(model.path), tasks=[str(source)])
    for own, measured in ((model, result["saved_model"]), (stand_in, result["converted"])):
        scores = kind_named(model.card["kind"]).evaluate(own, source, settings)
        result["metric"], result["examples"] = scores["metric"], scores["examples"]["test"]
        measured["score"] = scores["test"][scores["metric"]]


def _require_convertible(model: ExportedModel) -> None:
    if not model.is_cell:
        require(model.card["kind"], Portable, "export")
    cells = [one["cell"] for one in members_of(model.card) if one["weight"]] or [model.card["cell"]]
    if is_pretrained(model.card["cell"]) or ("encoder" in model.card and {*cells} != {LINEAR}):
        raise UserError(
            f"{model.path} cannot be converted, because it holds a pretrained encoder with its own "
            "tokenizer. Train a model without the encoder, perhaps with --token_table, or with "
            "this model as its --teacher."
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
        build_task = functools.partial(rebuilding.as_exported, model)
        return require(model.card["kind"], Portable, "export").portable(model, build_task)
    from casmas_tf.cells.architecture import architecture_of
    from casmas_tf.cells.shared_weights import SharedWeights
    from casmas_tf.export.portable.recurrences import cell_contents

    cell, inputs = resolve_cell(model.card["cell"]), _signature_inputs(model, "serving_default")
    shared = SharedWeights(shape_of(cell), units=model.card["units"], seed=0)
    encoder = shared.encoder("encoder", input_size=inputs["inputs"].shape[2])
    encoder = encoder.extract(architecture_of(cell))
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


def _samples(model: ExportedModel, stand_in: ExportedModel) -> list[tuple[Ask, Ask]]:
    """Returns, for each of a few examples, a call of the SavedModel and one of the conversion."""
    answer = require(model.card["kind"], Portable, "export").sample_answer
    return [
        (functools.partial(answer, model, number), functools.partial(answer, stand_in, number))
        for number in range(_SAMPLES)
    ]


def _cell_samples(
    model: ExportedModel, folder: Path, files: Mapping[str, str]
) -> list[tuple[Ask, Ask]]:
    """Like `_samples`. The one call runs a whole sequence, and a step if the cell has one."""
    names = {"sequence": "serving_default", "step": "step"}
    runtimes = {name: Runtime(folder / file) for name, file in files.items()}
    inputs = {
        name: sample_inputs(_signature_inputs(model, names[name]), {}, rows=1, steps=_CELL_STEPS)
        for name in files
    }

    def in_a_row(found: Iterable[Mapping[str, Any]]) -> np.ndarray:
        keys = ("outputs", "output", "state", "next_state")
        return np.concatenate([np.ravel(one[key]) for one in found for key in keys if key in one])

    def theirs() -> np.ndarray:
        return in_a_row(model.loaded.signatures[names[name]](**own) for name, own in inputs.items())

    def ours() -> np.ndarray:
        return in_a_row(runtimes[name](own) for name, own in inputs.items())

    return [(theirs, ours)]


def _signature_inputs(model: ExportedModel, signature: str) -> dict[str, Any]:
    return input_specs(model.loaded.signatures[signature])


def _measured(folder: Path, calls: list[Ask]) -> Measured:
    from casmas_tf.export.timing import latency_of

    size = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    return {"bytes": size, "latency_ms": round(statistics.median(map(latency_of, calls)), 3)}
