"""Optional features. A kind supports one by inheriting its class; see `registry.require`."""

import abc
import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from casmas_tf.cells.choice import linear_member
from casmas_tf.data.learned import RowHashes
from casmas_tf.data.piles import Guesses, Pile, PileRow
from casmas_tf.data.sources import Source
from casmas_tf.data.tables.writing import Sheet
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.export.portable.comparing import Answers
from casmas_tf.export.portable.contents import Contents
from casmas_tf.kinds.records import (
    Added,
    Estimate,
    ExampleResults,
    Findings,
    TeacherAnswers,
    TeacherRecord,
)
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.settings import (
    CompareSettings,
    DataSettings,
    ExplainSettings,
    ModelSearchSettings,
    ModelSettings,
    ProbeSettings,
    SuggestSettings,
    TeacherSettings,
)
from casmas_tf.settings.search import DEFAULT_MINUTES
from casmas_tf.spaces.model_spec import Choices, MemberSpec, ModelSpec
from casmas_tf.spaces.search_space import SearchSpace

if TYPE_CHECKING:
    import keras

    from casmas_tf.models.parts import EarlierTask, Grown

Arrays = Mapping[str, np.ndarray]

_log = logging.getLogger(__name__)


class ExportsCell(abc.ABC):
    """The model has a bidirectional encoder, whose trained cell is useful by itself.

    The kind's networks must then implement `front_end`.
    """

    @abc.abstractmethod
    def front_end_record(self, description: Any) -> Mapping[str, Any] | None:
        """Returns what `front_end_layers` needs, or None if no Keras layers can make the inputs."""

    @abc.abstractmethod
    def front_end_layers(self, record: Path, kernel: np.ndarray) -> "keras.Sequential":
        """Builds the trainable Keras layers that turn raw input into the cell's input.

        Args:
            record: The file in which a zoo entry stores the `front_end_record`.
            kernel: The front end's only weight.
        """


FINAL_SHARE = 0.55


class SearchesModels(abc.ABC):
    """`--space=model` works: the search also chooses what surrounds the cell.

    Attributes:
        search_minutes: How long `casmas search` takes if it is given no budget.
        has_linear_path: If not, trials are short, and the model is made of the `finalists`.
        final_share: The most of `--minutes` that is set aside for their training.
        fewest_finalists: Baselines and then the next best trials fill them up to so many.
        answering_cost: That of an example for the whole model, in trainings of one network on it.
    """

    search_minutes, has_linear_path = DEFAULT_MINUTES, True
    final_share, fewest_finalists, answering_cost = FINAL_SHARE, 1, 0.6

    def usual_minutes(self, has_backbone: bool) -> float:
        """Returns how long `casmas search` takes at most, if it is given no budget."""
        return getattr(self, "backbone_minutes" if has_backbone else "search_minutes")

    @abc.abstractmethod
    def model_space(self, tasks: Sequence[Any], settings: ModelSearchSettings) -> SearchSpace:
        """Declares the networks to choose from. The space must include a `cell_space`."""

    def portfolio(self, tasks: Sequence[Any], zoo: str) -> list[ModelSpec]:
        """Returns the networks to try first, best first. `zoo` is the value of `--zoo`."""
        return [{"cell": "tanh", "choices": {}}]

    def finalists(
        self, best: MemberSpec, tasks: Sequence[Any], settings: ModelSearchSettings
    ) -> list[MemberSpec]:
        """Returns the networks to train afresh and at length, given the best short trial."""
        return [best]

    def first_member(self, fixed: Choices) -> MemberSpec:
        """Returns the simplest member of a space with these `fixed` choices."""
        return linear_member()

    def least_weights(self, data: Any) -> int:
        """Returns the number of weights of the smallest model that there can be for a task."""
        return 0

    def check_members(self, members: Sequence[MemberSpec]) -> None:
        """Raises a `UserError` if a member from a user's file cannot be built."""
        return

    def describe_for_search(
        self,
        description: Any,
        data: Any,
        settings: ModelSettings,
        fixed: Choices,
        earlier: Sequence[Any],
    ) -> Any:
        """Adds to a description what every network with the choices `fixed` needs.

        Args:
            earlier: The descriptions of tasks with which this one may share pretrained weights.
        """
        return description


class ReadsBackbone(SearchesModels):
    """A model search also tries members on a pretrained encoder, which is then its default.

    The kind's `ModelParts` must have a `TunedMember` under "tuned", and a head under "frozen".

    Attributes:
        backbone_minutes: How long such a search takes at most, if it is given no budget.
        network_share: The share of that time for the first networks. Most goes to fine-tuning.
        frontier_seconds: The time to set aside for tracing the frontier's models, if that is slow.
    """

    backbone_minutes = 7.0
    network_share = 0.1
    frontier_seconds = 0.0

    @abc.abstractmethod
    def backbone_texts(self, data: Any) -> Sequence[str]:
        """Returns the training texts, or none if this task cannot use a pretrained encoder."""

    def frozen_heads(self, tasks: Sequence[Any]) -> list[Choices]:
        """Returns the choices of each head on the frozen encoder. The first is the baseline."""
        return [{}]

    def on_states(self, network: ModelSpec) -> ModelSpec:
        """Returns the same network, but reading the frozen encoder's token states."""
        return {**network, "choices": {**network["choices"], "tokens": "states"}}

    def other_tunings(self, tasks: Sequence[Any]) -> list[Choices]:
        """Returns how further fine-tunings differ from the first. They run if there is time."""
        return []

    @abc.abstractmethod
    def tuning_choices(self, tasks: Sequence[Any]) -> Choices:
        """Returns the "learning_rate", "batch_size", "epochs" and so on of a fine-tuning."""


class UntrainedBaseline(NamedTuple):
    """The scores of a baseline whose `name` is one of `cells.choice.UNTRAINED`."""

    name: str
    validation: Evaluation
    test: Evaluation


class HasUntrainedBaseline(abc.ABC):
    """A run with baselines is also compared with a rule that needs no training."""

    @abc.abstractmethod
    def untrained_baseline(self, data: Any) -> UntrainedBaseline | None:
        """Returns None if the kind has no such rule for this task."""


class Remembered(NamedTuple):
    """What a run has of a task's earlier rows.

    Attributes:
        kept: What `rows_to_keep` has returned, or nothing.
        reload: Reads the task's data again, if it is still in its place.
    """

    has_sums: bool
    learned: Sequence[RowHashes] = ()
    kept: Mapping[str, Any] = MappingProxyType({})
    reload: Callable[[], Any] = lambda: None


class TakesAdditions(abc.ABC):
    """`continual --add_to` and `--relabel` work. The kind's `ModelParts` must have `sums_of`.

    A mapping of `names` has the new name of each class that changes, or "" to drop it.
    """

    @abc.abstractmethod
    def load_addition(
        self, source: Source, settings: DataSettings, before: Any, known: Remembered
    ) -> Any:
        """Reads new rows for the task described as `before`.

        A row that the task has learned is not learned twice, and never validates or tests it.
        """

    @abc.abstractmethod
    def grown(self, earlier: "EarlierTask", sums: Arrays, data: Any) -> "Grown":
        """Teaches a stored model the data of `load_addition`. Earlier releases stored no sums."""

    @abc.abstractmethod
    def scores_apart(self, data: Any, predicted: Sequence[str]) -> Added:
        """Names the data's new classes, and scores any test answers for those apart."""

    @abc.abstractmethod
    def rows_to_keep(self, data: Any, count: int) -> Mapping[str, Any]:
        """Returns up to so many test rows of each class, which later additions are tested on."""

    @abc.abstractmethod
    def checked_names(self, description: Any, names: Mapping[str, str]) -> dict[str, str]:
        """Returns the user's `names` in the classes' own spelling, or raises a `UserError`."""

    @abc.abstractmethod
    def relabelled(self, earlier: "EarlierTask", sums: Arrays, names: Mapping[str, str]) -> "Grown":
        """Renames, merges and drops a stored model's classes."""

    @abc.abstractmethod
    def relabelled_rows(self, kept: Any, after: Any, names: Mapping[str, str]) -> Mapping[str, Any]:
        """Does the same to the `kept` rows of a task that is now described as `after`."""


class Reviews(abc.ABC):
    """The kind's answers have a confidence, and its mistakes can be listed.

    Its `predict` must honour `--top_k` and `--threshold`, and its `evaluate` `--output`.
    Its templates must include `review.html.jinja`.
    """

    @abc.abstractmethod
    def review(self, task: Any, results: ExampleResults) -> Mapping[str, Any]:
        """Returns what the report shows of a trained `Task`, whose `results` have been stored."""


class Explains(abc.ABC):
    """`casmas explain` works. The kind's templates must include `explanation.html.jinja`."""

    @abc.abstractmethod
    def explain(
        self, model: ExportedModel, settings: ExplainSettings, build_model: Callable[[], Any]
    ) -> dict[str, Any]:
        """Returns the `method` and the `rows` of the command's result.

        Args:
            build_model: Builds its `Ensemble` with fresh weights, and imports TensorFlow.
        """

    @abc.abstractmethod
    def explanation_lines(self, row: Mapping[str, Any], number: int) -> Iterator[str]:
        """Yields one row of the result as lines for a terminal. `number` counts from 1."""

    def explanation_notes(self, result: Mapping[str, Any]) -> list[str]:
        """Returns remarks about the explanations as a whole."""
        return []


class Probes(abc.ABC):
    """`casmas probe` works. The kind's templates must include `probes.html.jinja`."""

    @abc.abstractmethod
    def probe(
        self,
        model: ExportedModel,
        data: Any,
        settings: ProbeSettings,
        train_again: Callable[[Any], Estimate],
    ) -> Findings:
        """Tests whether a model relies on shallow cues.

        Args:
            data: The task's data, split in the same way as the model's training data.
            train_again: Trains the same model on changed data, and returns its test score.
        """

    @abc.abstractmethod
    def findings_verdict(self, found: Findings, /) -> str:
        """Sums the findings up in a sentence."""

    @abc.abstractmethod
    def findings_lines(self, found: Findings, /) -> Iterator[str]:
        """Yields the details of the findings as lines for a terminal."""


class Portable(abc.ABC):
    """`casmas export` works. The kind's `evaluate` must ask a model's `client`, if it has one."""

    @abc.abstractmethod
    def portable(self, model: ExportedModel, build_model: Callable[[], Any]) -> Contents:
        """Returns the model without string ops, and the client that does their work.

        Args:
            build_model: Builds its `Ensemble` with fresh weights, and imports TensorFlow.
        """

    @abc.abstractmethod
    def made_up_examples(self, model: ExportedModel, count: int) -> Sequence[Any]:
        """Returns examples in the model's own words, for timing and for when there is no data."""

    @abc.abstractmethod
    def answers_to_compare(self, model: ExportedModel, examples: Sequence[Any]) -> Answers:
        """Asks a model, or its `client`, made-up examples or those of a split of its task."""


class Student(abc.ABC):
    """One task that is about to learn from a teacher.

    Attributes:
        extra_examples: The contents of `--unlabelled_texts`, in a form that JSON can hold.
    """

    extra_examples: Sequence[Any]

    @property
    @abc.abstractmethod
    def question_count(self) -> int:
        """How many answers `taught` takes."""

    @abc.abstractmethod
    def read_answers(self, path: Path) -> TeacherAnswers:
        """Reads a teacher's answers from a file, and checks that none is missing."""

    @abc.abstractmethod
    def check_teacher(self, model: ExportedModel) -> None:
        """Raises a `UserError` if this model of the same kind cannot answer the task."""

    @abc.abstractmethod
    def ask(self, model: ExportedModel) -> TeacherAnswers:
        """Has a model answer the training examples, and scores that model on the test split."""

    @abc.abstractmethod
    def taught(self, answers: TeacherAnswers) -> Any:
        """Returns the task's data with the teacher's answers added."""

    @staticmethod
    def unlabelled_source(settings: TeacherSettings) -> Source:
        source = Source.parse(settings.unlabelled_file, "--unlabelled_texts")
        if source.path is None or not source.path.is_file() or source.part:
            raise UserError(
                f"--unlabelled_texts must be a file, but is {settings.unlabelled_file}."
            )
        return source

    def note_left_out(self, kept: int) -> None:
        if left_out := len(self.extra_examples) - kept:
            _log.info(
                "Left out %d of --unlabelled_texts: empty, repeated or in the task.", left_out
            )

    @staticmethod
    def record_of(name: str, unlabelled: int, answers: TeacherAnswers) -> TeacherRecord:
        record: TeacherRecord = {"name": name, "unlabelled": unlabelled}
        if "test" in answers:
            record["test"], record["test_interval"] = answers["test"], answers["test_interval"]
        return record


class Teachable(abc.ABC):
    """`--teacher` works."""

    @abc.abstractmethod
    def student(self, data: Any, settings: TeacherSettings) -> Student: ...


class Pretrains(abc.ABC):
    """`--unlabelled_texts` work without a teacher. The kind's data keeps them as `unlabelled`."""

    @abc.abstractmethod
    def with_unlabelled(self, data: Any, path: Path, encoding: str) -> Any: ...


class Suggests(abc.ABC):
    """`casmas suggest` works.

    Attributes:
        sheet_suffixes: The formats in which its rows can be labelled.
    """

    sheet_suffixes: Sequence[str] = (".csv", ".xlsx", ".jsonl")

    @abc.abstractmethod
    def read_pile(
        self, source: Source, settings: SuggestSettings, model: ExportedModel | None
    ) -> Pile: ...

    @abc.abstractmethod
    def guesses(self, model: ExportedModel, rows: Sequence[PileRow]) -> Guesses: ...

    def sheet_to_label(self, sheet: Sheet, suffix: str) -> Sheet:
        """Returns the suggested rows in the layout that a file with this suffix should have."""
        return sheet


class Rated(abc.ABC):
    """People can rate the answers, through `compare --sheet` and `--ratings`.

    Both methods take the `results` of each run. The kind needs a metric called "rating".
    """

    @abc.abstractmethod
    def write_sheet(
        self, results: Sequence[ExampleResults], settings: CompareSettings
    ) -> dict[str, Any]:
        """Writes the sheet to fill in. Returns its `path` and its counts of `clips` and `rows`."""

    @abc.abstractmethod
    def read_ratings(
        self, results: Sequence[ExampleResults], settings: CompareSettings
    ) -> np.ndarray:
        """Returns the mean ratings [runs, examples] from the filled-in sheets."""


def first_rows(count: int, settings: ExplainSettings) -> int:
    """Returns how many of `count` rows to explain, and tells the user if that is not all."""
    if not count:
        raise UserError("--input has no rows.")
    if 0 < settings.rows < count:
        _log.info("Explaining the first %d of %s. --rows=0 takes all.", settings.rows, f"{count:,}")
    return settings.rows or count
