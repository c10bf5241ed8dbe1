"""The interface between the commands and a kind of task, such as texts or video captions."""

import abc
import enum
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

import numpy as np

from casmas_tf.cells.choice import STORY_NETWORKS, TRANSFORMER_XL, Cell
from casmas_tf.cells.member_types import PARALLEL
from casmas_tf.cells.space import cell_space
from casmas_tf.data.dataset import Dataset, Description, common_fields
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.export.samples import StringSamples
from casmas_tf.files import as_record
from casmas_tf.kinds.records import ExampleResults, Scores
from casmas_tf.kinds.trained_model import TrainedModel
from casmas_tf.kinds.wording import Wording
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.metrics.metric import Metric
from casmas_tf.settings import (
    CellSearchSettings,
    DataSettings,
    InspectSettings,
    ModelSettings,
    TaskSettings,
)
from casmas_tf.settings.model import LEARNED
from casmas_tf.settings.uses import Use
from casmas_tf.spaces.model_spec import Choices
from casmas_tf.spaces.search_space import SearchSpace

if TYPE_CHECKING:
    from casmas_tf.models.parts import ModelParts

KindData = TypeVar("KindData", bound=Dataset)
KindDescription = TypeVar("KindDescription", bound=Description)


class Claim(enum.IntEnum):
    """How sure a kind is that some files are its own."""

    NONE = enum.auto()
    LAST_RESORT = enum.auto()
    POSSIBLE = enum.auto()
    SURE = enum.auto()


class Kind(abc.ABC, Generic[KindData, KindDescription]):
    """Everything that the commands need from one kind of task, outside the training loop.

    To add a kind, subclass this class and `Objective`, and pass an instance to `registry.register`.
    Inherit from the classes in `kinds.abilities` as well, for the optional features that the kind
    supports. Import TensorFlow only inside the methods that need it, so that a mistake in the
    input is reported at once.

    Attributes:
        name: The name under which runs and exports store the kind. It must never change.
        aliases: Other names that `--kind` accepts.
        flags: Those flags with `Use.KIND` that this kind reads. A run refuses the others.
        metrics: Every metric that the kind reports, by name. The first is the usual main one.
        description_type: The `Description` subclass that `describe` returns.
        trained_type: The `TrainedModel` subclass that asks and scores an export.
        bulky_fields: The fields of the description that are too large for an export's card.
        input_fields: The fields of the description that determine the export's inputs. `publish`
            refuses a new version in which one of them differs.
        string_samples: Made-up values for those string inputs that cannot take any sentence.
        unpinned_outputs: The export's outputs that a zoo card must not quote.
        search_defaults: For each `--space`, the defaults of flags that suit this kind better.
        latency_needs_training: Whether an untrained model answers at another speed than a trained
            one, as a decoder does that has not learned when to stop.
    """

    name: str
    aliases: Sequence[str] = ()
    flags: Sequence[str] = ()
    metrics: Mapping[str, Metric]
    wording: Wording
    description_type: type[KindDescription] = cast(Any, Description)
    trained_type: type[TrainedModel[KindDescription]]
    bulky_fields: Sequence[str] = ()
    input_fields: Sequence[str] = ()
    string_samples: StringSamples = MappingProxyType({})
    unpinned_outputs: Sequence[str] = ()
    search_defaults: Mapping[str, Mapping[str, Any]] = MappingProxyType({})
    latency_needs_training = False

    # Reading data

    @abc.abstractmethod
    def recognises(self, source: Source, settings: TaskSettings) -> bool:
        """Returns whether the source may be of this kind, by cheap signs such as file names."""

    def claim(self, source: Source, settings: TaskSettings, like: Description | None) -> Claim:
        """Says how sure the kind is of files that others recognise too. It may read them."""
        return Claim.POSSIBLE

    @abc.abstractmethod
    def load(self, source: Source, settings: DataSettings, like: Description | None) -> KindData:
        """Reads, checks and splits a task.

        Args:
            like: Describes an earlier task, of any kind, whose files may have the same layout.

        Raises:
            UserError: The files cannot be read as this kind.
        """

    def refuse_keys_of_other_kinds(self, source: Source) -> None:
        """Raises a `UserError` for a key of `task.toml` that is a flag of other kinds alone."""
        for name in sorted({*source.told} & {*DataSettings.flag_names()} - {*self.flags}):
            if Use.KIND in DataSettings.use_of(name):
                raise UserError(
                    f"{source.path}/task.toml: {name} does not work for {self.wording.examples}."
                )

    def settings_as_described(self, description: KindDescription) -> DataSettings:
        """Returns the settings that read and split a task in the way that a model saw it."""
        return DataSettings(**description["splitting"], encoding=description["encoding"])

    def warn_about(self, data: KindData) -> None:
        """Logs what a user should know before training, such as rows that were left out."""

    def inspect(self, source: Source, settings: InspectSettings) -> dict[str, Any]:
        """Returns the task's entry in the result of `casmas inspect`."""
        return self.load(source, settings, None).noting_repeats(settings).overview

    # Building models

    def describe(self, data: KindData, settings: ModelSettings) -> KindDescription:
        """Fixes what the model takes from the training data, such as its words and classes."""
        return cast(KindDescription, common_fields(data, settings))

    def notes(self, data: KindData, description: KindDescription) -> list[str]:
        """Returns warnings about how the described model sees the data. Reports repeat them."""
        return data.split_notes

    def flags_to_update(self, description: KindDescription) -> Mapping[str, Any]:
        """Returns the task's own settings, such as its metric, which `--update` keeps."""
        return {}

    def lost_answers(self, before: KindDescription, after: KindDescription) -> list[str]:
        """Returns the answers, such as classes, that a model's new version can no longer give."""
        return []

    def model_choices(self, settings: ModelSettings) -> Choices:
        """Returns the choices of the `ModelSpec` that come from flags, and are not searched."""
        sizes = {"units": settings.units, "input_size": settings.input_width}
        return {**sizes, "dropout": settings.dropout}

    def search_space(self, settings: CellSearchSettings) -> SearchSpace:
        """Declares what a search may choose."""
        return cell_space(settings.nodes, settings.cell_output, settings.cell_state)

    def check_cell_supported(self, cell: Cell) -> None:
        """Raises a `UserError` for a cell that cannot learn this kind of task."""
        if cell == TRANSFORMER_XL:
            raise UserError(f"{cell} is only for language models. Use transformer instead.")
        if cell == PARALLEL.name:
            raise UserError(f"{cell} is only for sources with targets, under --kind=seq2seq.")
        if cell in STORY_NETWORKS:
            raise UserError(f"{cell} is only for questions about stories, such as bAbI's.")

    @abc.abstractmethod
    def model_parts(self) -> "ModelParts":
        """Imports and returns the kind's preprocessor, objective and members."""

    # Scoring

    def main_metric(self, data: KindData) -> Metric:
        """Returns the metric by which this task's models are chosen and compared."""
        return next(iter(self.metrics.values()))

    @abc.abstractmethod
    def test_scores(self, data: KindData, test: Evaluation) -> Scores:
        """Sets the test scores beside those of a constant answer. See `scores_record`."""

    def split_fingerprint(self, examples: Sequence[Any], /) -> str:
        """Returns a hash by which `compare` knows that two runs were scored on the same split."""
        return hashlib.sha256("\n".join(map(repr, examples)).encode()).hexdigest()

    def example_results(
        self, data: KindData, validation: Evaluation, test: Evaluation
    ) -> ExampleResults:
        """Returns what a run stores about each example, for `example_scores` to read."""
        hashes = {s: self.split_fingerprint(data.splits[s]) for s in ("validation", "test")}
        return {"fingerprints": hashes, "validation": validation.examples, "test": test.examples}

    def comparable_metrics(self, results: ExampleResults) -> Sequence[str]:
        """Returns the names of the metrics for which `example_scores` works."""
        return [name for name in self.metrics if name in results["test"]]

    def example_scores(self, results: ExampleResults, metric: str, split: str) -> np.ndarray:
        """Returns a number for each example, such that the mean is the score of the split."""
        return np.array(results["test" if split == "test" else "validation"][metric], float)

    # Using exports

    def description_of(self, model: ExportedModel) -> KindDescription:
        """Returns the description on an export's card, which lacks the `bulky_fields`."""
        return as_record(model.card, self.description_type, model.path)

    def whole_description_of(
        self, model: ExportedModel, front_end: Path | None, stored: KindDescription | None
    ) -> KindDescription:
        """Returns an export's description with its `bulky_fields`, to build the model again.

        Args:
            front_end: The file that `ExportsCell.front_end_record` filled, in a zoo entry.
            stored: The description in the export's run, if the export is still inside its run.
        """
        return stored or self.description_of(model)

    def holds_training_rows(self, card: Mapping[str, Any]) -> bool:
        """Returns whether an earlier release has put whole rows into the export with this card."""
        return False

    def model_flags(self, model: ExportedModel) -> Mapping[str, Any]:
        """Returns those model settings that the export's card knows, even without its run."""
        card: Any = model.card
        return {"embeddings": card.get("backbone", card.get("encoder", {})).get("name", LEARNED)}

    def typical_steps(self, model: ExportedModel) -> int | None:
        """Returns the length of the sequences in a request that times the export."""
        return None

    def trained_model(self, model: ExportedModel) -> TrainedModel[KindDescription]:
        """Returns the export as an object that answers rows. That loads nothing yet."""
        description = self.description_of(model)
        return self.trained_type(model, description, self.settings_as_described(description))


def scores_record(
    metric: str, test: Evaluation, constant_answer: str, constant_scores: Mapping[str, float]
) -> Scores:
    """Combines the test scores with the scores of always giving `constant_answer`."""
    return {
        "metric": metric,
        "test": test.scores,
        "test_interval": test.intervals,
        "majority": {"label": constant_answer, **constant_scores},
    }
