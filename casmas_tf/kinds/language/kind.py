"""Connects language modelling to the commands."""

import logging
from collections.abc import Sequence
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from casmas_tf.cells.choice import ATTENTION_CELLS, Cell, require_recurrent
from casmas_tf.cells.equations import COUPLED_LSTM
from casmas_tf.cells.space import EQUATIONS_STRATEGY
from casmas_tf.data.dataset import Description
from casmas_tf.data.sources import Source
from casmas_tf.errors import UserError
from casmas_tf.files import json_digest
from casmas_tf.kinds.abilities import SearchesModels
from casmas_tf.kinds.kind import Claim, Kind
from casmas_tf.kinds.language import answering, corpus, scoring, space
from casmas_tf.kinds.language.corpus import Corpus
from casmas_tf.kinds.language.description import LanguageDescription, describe_corpus
from casmas_tf.kinds.records import ExampleResults, Scores
from casmas_tf.kinds.wording import ConstantAnswer, Wording
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.settings import (
    DataSettings,
    ModelSearchSettings,
    ModelSettings,
    TaskSettings,
    TrainingSettings,
)
from casmas_tf.spaces.model_spec import Choices, MemberSpec, ModelSpec
from casmas_tf.spaces.search_space import SearchSpace

if TYPE_CHECKING:
    from casmas_tf.models.parts import ModelParts

_NOTED_SHARE = 0.1
# For plain text, this schedule finds as good a cell as the usual one in a fifth of the time.
# benchmarks/language_search.py has the measurement.
_CELL_SCHEDULE: dict[str, Any] = {"search_rounds": 3, "weight_steps": 300, "controller_steps": 50}
_CELL_SCHEDULE |= {"derive_samples": 16, "shortlist": 1}

_log = logging.getLogger(__name__)


class _LanguageWording(Wording):
    def constant_answer(self, scores: Scores) -> ConstantAnswer:
        return ConstantAnswer("Token frequencies", "with the tokens' frequencies", "")

    def zoo_facts(self, description: LanguageDescription, *, whole: bool) -> dict[str, Any]:
        return {"classes": []}


class LanguageKind(Kind[Corpus, LanguageDescription], SearchesModels):
    """Predicts each token of a plain text from those before it."""

    name = Corpus.kind
    flags = ("token_unit", "max_tokens", "max_words", "language_layers", "both_directions")
    metrics = scoring.METRICS
    wording = _LanguageWording(
        examples="plain text",
        model="language model",
        templates=Path(__file__).with_name("templates"),
        enough_to_rank=0,  # Every token counts, so even a few lines tell cells apart.
    )
    description_type = LanguageDescription
    trained_type = answering.TrainedLanguageModel
    bulky_fields = ("tokens", "counts")
    unpinned_outputs = ("continuation",)  # It may equal a training line.
    latency_needs_training = True
    search_minutes, has_linear_path = 8.0, False
    search_defaults = MappingProxyType(
        {"cell": _CELL_SCHEDULE, "model": {"strategy": EQUATIONS_STRATEGY}}
    )

    describe = staticmethod(describe_corpus)

    def recognises(self, source: Source, settings: TaskSettings) -> bool:
        if settings.text_column or settings.first_column or settings.label_column:
            return False
        try:
            return corpus.looks_plain(next(iter(corpus.corpus_files(source).values()))[0])
        except UserError:
            return False

    def claim(self, source: Source, settings: TaskSettings, like: Description | None) -> Claim:
        """Any file can be read as plain text."""
        return Claim.LAST_RESORT

    def load(self, source: Source, settings: DataSettings, like: Description | None) -> Corpus:
        self.refuse_keys_of_other_kinds(source)
        return corpus.load_corpus(source, settings)

    def warn_about(self, data: Corpus) -> None:
        _log.info("%s is read as plain text, to learn a language model.", data.source.name)

    def notes(self, data: Corpus, description: LanguageDescription) -> list[str]:
        counts = dict(zip(description["tokens"], description["counts"], strict=True))
        if (share := counts[corpus.UNKNOWN] / sum(counts.values())) < _NOTED_SHARE:
            return data.split_notes
        return [
            *data.split_notes,
            f"{share:.0%} of the training text's tokens are too rare to learn, and count as one "
            "unknown token. That flatters the perplexity. Try --token_unit=characters.",
        ]

    def model_choices(self, settings: ModelSettings) -> Choices:
        batch_size = getattr(settings, "batch_size", TrainingSettings.batch_size)
        own = {name: getattr(settings, name) for name in ("language_layers", "both_directions")}
        return {**super().model_choices(settings), **own, "batch_size": batch_size}

    def model_space(self, tasks: Sequence[Corpus], settings: ModelSearchSettings) -> SearchSpace:
        return space.language_space(tasks, settings)

    def portfolio(self, tasks: Sequence[Corpus], zoo: str) -> list[ModelSpec]:
        return space.portfolio()

    def first_member(self, fixed: Choices) -> MemberSpec:
        return {"cell": COUPLED_LSTM, "choices": fixed, "weight": 1.0}

    def check_members(self, members: Sequence[MemberSpec]) -> None:
        space.check_members(members)

    def describe_for_search(
        self,
        description: LanguageDescription,
        data: Corpus,
        settings: ModelSettings,
        fixed: Choices,
        earlier: Sequence[Any],
    ) -> LanguageDescription:
        return {**description, "window": int(fixed.get("max_tokens", description["window"]))}

    def check_cell_supported(self, cell: Cell) -> None:
        require_recurrent(cell, "model language", ATTENTION_CELLS)

    def model_parts(self) -> "ModelParts":
        from casmas_tf.kinds.language.parts import PARTS

        return PARTS

    def test_scores(self, data: Corpus, test: Evaluation) -> Scores:
        return scoring.language_scores(test)

    def example_results(
        self, data: Corpus, validation: Evaluation, test: Evaluation
    ) -> ExampleResults:
        """Two perplexities can be compared only if the tokens and the unknown ones are the same."""
        hashes = {
            split: json_digest(
                [data.splits[split], own.examples["tokens"], own.examples["unknown_tokens"]]
            )
            for split, own in {"validation": validation, "test": test}.items()
        }
        return {"fingerprints": hashes, "validation": validation.examples, "test": test.examples}

    def comparable_metrics(self, results: ExampleResults) -> Sequence[str]:
        return list(self.metrics)

    def example_scores(self, results: ExampleResults, metric: str, split: str) -> np.ndarray:
        return scoring.parts_of(results["test" if split == "test" else "validation"], metric)
