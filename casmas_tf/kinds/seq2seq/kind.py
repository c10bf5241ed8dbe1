"""Connects sources and targets to the commands."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from casmas_tf.backbone.files import require_t5
from casmas_tf.cells.choice import Cell, is_pretrained, preset_of, require_recurrent
from casmas_tf.cells.member_types import PARALLEL
from casmas_tf.cells.space import EQUATIONS_STRATEGY
from casmas_tf.data.dataset import Description
from casmas_tf.data.holdout import content_key
from casmas_tf.data.questions import read_questions
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.kinds.abilities import Pretrains, Reviews, SearchesModels
from casmas_tf.kinds.kind import Claim, Kind
from casmas_tf.kinds.records import Scores
from casmas_tf.kinds.seq2seq import answering, files, review, scoring, space
from casmas_tf.kinds.seq2seq.data import PairData, load_pairs, source_in
from casmas_tf.kinds.seq2seq.description import PairDescription
from casmas_tf.kinds.wording import ConstantAnswer, Wording
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.settings import (
    ColumnSettings,
    DataSettings,
    FinalSettings,
    InspectSettings,
    ModelSettings,
    TaskSettings,
)
from casmas_tf.spaces.model_spec import Choices, MemberSpec, ModelSpec

if TYPE_CHECKING:
    from casmas_tf.models.parts import ModelParts


class _PairWording(Wording):
    def constant_answer(self, scores: Scores) -> ConstantAnswer:
        return ConstantAnswer("Copying the source", "with the source", "")

    def inspection_lines(self, task: Mapping[str, Any]) -> Iterator[str]:
        yield from super().inspection_lines(task)
        for side, column, unit in zip(
            ("Sources", "Targets"), task["columns"], task["units"], strict=True
        ):
            yield f"{side} are {column!r}, read as {unit}."

    def zoo_facts(self, description: PairDescription, *, whole: bool) -> dict[str, Any]:
        return {"classes": []}


class Seq2SeqKind(Kind[PairData, PairDescription], SearchesModels, Reviews, Pretrains):
    """Writes a text for a text."""

    name = PairData.kind
    flags = ("embeddings",)
    metrics = scoring.METRICS
    wording = _PairWording(
        examples="sources with targets",
        model="text-to-text model",
        templates=Path(__file__).with_name("templates"),
        enough_to_rank=100,
    )
    description_type = PairDescription
    trained_type = answering.TrainedSeq2Seq
    bulky_fields = ("symbols",)
    unpinned_outputs = ("target", "alternatives")  # They may equal a training row.
    latency_needs_training = True
    search_minutes, has_linear_path = 10.0, False
    final_share, fewest_finalists, answering_cost = space.FINAL_SHARE, 2, 4.0
    search_defaults = MappingProxyType(
        {"model": {"strategy": EQUATIONS_STRATEGY, "retrain_epochs": 100}}
    )

    model_space = staticmethod(space.pair_space)
    finalists = staticmethod(space.finalists)
    check_members = staticmethod(space.check_members)
    main_metric = staticmethod(scoring.main_metric)
    review = staticmethod(review.review)

    def recognises(self, source: Source, settings: TaskSettings) -> bool:
        return self.claim(source, settings, None) > Claim.NONE

    def claim(self, source: Source, settings: TaskSettings, like: Description | None) -> Claim:
        try:
            return files.claim(source, settings)
        except UserError:
            return Claim.NONE

    def load(self, source: Source, settings: DataSettings, like: Description | None) -> PairData:
        self.refuse_keys_of_other_kinds(source)
        if isinstance(settings, FinalSettings) and settings.names_pretrained:
            name = require_t5(settings.embeddings).name
            if getattr(settings, "space", "") != "model":
                raise UserError(
                    f"Only a model search tries {name}. To train it alone, give it as --cell."
                )
        return load_pairs(source, settings)

    def settings_as_described(self, description: PairDescription) -> DataSettings:
        settings = super().settings_as_described(description)
        return dataclasses.replace(settings, **self.flags_to_update(description))

    def flags_to_update(self, description: PairDescription) -> dict[str, Any]:
        return dict(zip(("text_column", "label_column"), description["sides"], strict=True))

    def inspect(self, source: Source, settings: InspectSettings) -> dict[str, Any]:
        data = self.load(source, settings, None).noting_repeats(settings)
        return {**data.overview, "columns": list(data.columns), "units": list(data.units)}

    def with_unlabelled(self, data: PairData, path: Path, encoding: str) -> PairData:
        """Texts of the validation and test splits are left out."""
        table, column, _ = read_questions([path], ColumnSettings(encoding=encoding), files.SOURCES)
        pairs = [*data.splits["validation"], *data.splits["test"]]
        held_out = {"", *(content_key(text) for pair in pairs for text in pair[:2])}
        texts = dict.fromkeys(source_in(table, [column], row) for row in table.rows)
        if not (kept := [text for text in texts if content_key(text) not in held_out]):
            raise UserError(f"--unlabelled_texts: {path} has only texts that the task holds out.")
        return dataclasses.replace(data, unlabelled=kept)

    def describe(self, data: PairData, settings: ModelSettings) -> PairDescription:
        from casmas_tf.kinds.seq2seq.vocabulary import describe_pairs

        return describe_pairs(data, settings)

    def describe_for_search(
        self,
        description: PairDescription,
        data: PairData,
        settings: ModelSettings,
        fixed: Choices,
        earlier: Sequence[Any],
    ) -> PairDescription:
        return {**description, "adjacent": int(fixed["batch_size"])}

    def portfolio(self, tasks: Sequence[PairData], zoo: str) -> list[ModelSpec]:
        return space.portfolio()

    def first_member(self, fixed: Choices) -> MemberSpec:
        return {
            "cell": PARALLEL.name,
            "choices": {"units": 8, "dropout": 0.0, **fixed},
            "weight": 1.0,
        }

    def check_cell_supported(self, cell: Cell) -> None:
        if is_pretrained(cell):
            require_t5(preset_of(str(cell)))
        else:
            require_recurrent(cell, "write a text", (space.TRANSFORMER, PARALLEL.name))

    def model_parts(self) -> "ModelParts":
        from casmas_tf.kinds.seq2seq.parts import PARTS

        return PARTS

    def test_scores(self, data: PairData, test: Evaluation) -> Scores:
        return scoring.pair_scores(self.main_metric(data).name, data.splits["test"], test)
