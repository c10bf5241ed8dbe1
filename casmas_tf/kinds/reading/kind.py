"""Connects reading comprehension to the commands."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from casmas_tf.cells.choice import (
    SLIDING_WINDOW,
    STORY_NETWORKS,
    Cell,
    is_pretrained,
)
from casmas_tf.data.dataset import Description
from casmas_tf.data.holdout import content_key
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.abilities import HasUntrainedBaseline, ReadsBackbone, UntrainedBaseline
from casmas_tf.kinds.kind import Claim, Kind
from casmas_tf.kinds.reading import answering, scoring, space
from casmas_tf.kinds.reading.data import formats, splits
from casmas_tf.kinds.reading.data.questions import Question
from casmas_tf.kinds.reading.data.splits import ReadingData
from casmas_tf.kinds.reading.description import (
    ReadingDescription,
    answer_list,
    describe_reading,
    with_earlier_words,
)
from casmas_tf.kinds.reading.sliding_window import SlidingWindow
from casmas_tf.kinds.reading.wording import WORDING
from casmas_tf.kinds.records import Scores
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.settings import (
    DataSettings,
    InspectSettings,
    ModelSettings,
    TaskSettings,
)
from casmas_tf.spaces.model_spec import Choices, ModelSpec

if TYPE_CHECKING:
    from casmas_tf.models.parts import ModelParts

_MOST_NAMED, _FEW_QUESTIONS = 20, 500

_log = logging.getLogger(__name__)


class ReadingKind(Kind[ReadingData, ReadingDescription], ReadsBackbone, HasUntrainedBaseline):
    """Answers a question with a span of a passage, or with one of a fixed list of answers."""

    name = ReadingData.kind
    flags = ("embeddings", "max_tokens")
    metrics = scoring.METRICS
    wording = WORDING
    description_type = ReadingDescription
    trained_type = answering.TrainedReader
    bulky_fields = ("words",)
    input_fields = ("form",)
    search_minutes, backbone_minutes = 8.0, 13.0
    frontier_seconds = 90.0
    network_share = 0.22  # On the frozen states, a network learns far sooner than a fine-tuning.

    split_fingerprint = staticmethod(splits.fingerprint_of)
    describe = staticmethod(describe_reading)
    model_space = staticmethod(space.reading_space)
    tuning_choices = staticmethod(space.tuning_choices)
    check_members = staticmethod(space.check_members)

    def recognises(self, source: Source, settings: TaskSettings) -> bool:
        if source.entry:
            return source.entry == "superglue/record"
        try:
            if any(splits.given_columns(source, settings)) or settings.text_column:
                return False
            first = next(iter(splits.reading_files(source).values()))[0]
            return first.is_file() and formats.may_have_questions(first)
        except UserError:
            return False

    def claim(self, source: Source, settings: TaskSettings, like: Description | None) -> Claim:
        return Claim.SURE if splits.has_questions(source, settings) else Claim.NONE

    def load(self, source: Source, settings: DataSettings, like: Description | None) -> ReadingData:
        self.refuse_keys_of_other_kinds(source)
        given = splits.given_columns(source, settings)
        read = splits.read_published(source, given, settings)
        return splits.split_published(source, read, given, settings)

    def settings_as_described(self, description: ReadingDescription) -> DataSettings:
        return dataclasses.replace(
            super().settings_as_described(description), **self.flags_to_update(description)
        )

    def warn_about(self, data: ReadingData) -> None:
        for path, flaws in data.flaws.items():
            if flaws.repaired:
                _log.info(
                    "%s: repaired the offsets of %d questions, whose answers occur only once.",
                    *(path, len(flaws.repaired)),
                )
            if ids := flaws.left_out:
                _log.warning(
                    "%s: left out an answer of %d questions, because its text is not at its "
                    "offset, and does not occur exactly once: %s%s",
                    *(path, len(ids), ", ".join(ids[:_MOST_NAMED])),
                    ". 'casmas inspect --json' lists all." if ids[_MOST_NAMED:] else ".",
                )

    def inspect(self, source: Source, settings: InspectSettings) -> dict[str, Any]:
        data = self.load(source, settings, None).noting_repeats(settings)
        self.warn_about(data)
        counted: dict[str, Callable[[Sequence[Question]], int]] = {
            "passages": lambda own: len({*map(content_key, {one.context for one in own})}),
            "without an answer": lambda own: sum(not one.answers for one in own),
            "most words": lambda own: max(len(t.split()) for t in {q.context for q in own}),
        }
        return {
            **data.overview,
            "form": data.form,
            "counts": {
                name: {split: count(own) for split, own in data.splits.items()}
                for name, count in counted.items()
            },
            "offsets": {path: dataclasses.asdict(flaws) for path, flaws in data.flaws.items()},
        }

    def notes(self, data: ReadingData, description: ReadingDescription) -> list[str]:
        if data.form != "spans" or data.sizes["train"] >= _FEW_QUESTIONS:
            return data.split_notes
        return [
            *data.split_notes,
            f"{data.sizes['train']:,} training questions are too few to learn much from. A "
            "continual run can start from a larger set, such as SQuAD.",
        ]

    def flags_to_update(self, description: ReadingDescription) -> dict[str, Any]:
        named = dict(zip(splits.COLUMN_FLAGS, description["columns"], strict=True))
        return {**named, "kind": self.name}

    def lost_answers(self, before: ReadingDescription, after: ReadingDescription) -> list[str]:
        return [answer for answer in before["answers"] if answer not in after["answers"]]

    def check_cell_supported(self, cell: Cell) -> None:
        if cell not in STORY_NETWORKS:
            super().check_cell_supported(cell)
        if is_pretrained(cell):
            raise UserError(
                f"To read with {cell}, give it as --embeddings. A search then fine-tunes it, as "
                "does --cell=tuned."
            )

    def model_parts(self) -> "ModelParts":
        from casmas_tf.kinds.reading.parts import PARTS

        return PARTS

    def portfolio(self, tasks: Sequence[ReadingData], zoo: str) -> list[ModelSpec]:
        return space.portfolio(tasks[0].form)

    def backbone_texts(self, data: ReadingData) -> list[str]:
        train = data.splits["train"] if data.form == "spans" else []
        return [*dict.fromkeys(one.context for one in train), *(one.question for one in train)]

    def least_weights(self, data: ReadingData) -> int:
        return space.least_weights(len(answer_list(data)))

    def describe_for_search(
        self,
        description: ReadingDescription,
        data: ReadingData,
        settings: ModelSettings,
        fixed: Choices,
        earlier: Sequence[ReadingDescription],
    ) -> ReadingDescription:
        return with_earlier_words(description, earlier)

    def untrained_baseline(self, data: ReadingData) -> UntrainedBaseline | None:
        if data.form != "spans":
            return None
        answer = SlidingWindow(data.splits["train"]).answer
        validation, test = (
            scoring.evaluation_of(data.splits[split], list(map(answer, data.splits[split])))
            for split in ("validation", "test")
        )
        return UntrainedBaseline(SLIDING_WINDOW, validation, test)

    def test_scores(self, data: ReadingData, test: Evaluation) -> Scores:
        return scoring.reading_scores(data.splits["test"], test, (answer_list(data) or [""])[0])

    def whole_description_of(
        self, model: ExportedModel, front_end: Path | None, stored: ReadingDescription | None
    ) -> ReadingDescription:
        return stored or {**self.description_of(model), "words": model.lookup_keys("vocabulary")}
