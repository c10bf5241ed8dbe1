"""Chooses the rows that `evaluate` scores, in the same way for every kind."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

from casmas_tf.data.dataset import Dataset, PublishedSplits
from casmas_tf.data.learned import are_all_known, are_learned
from casmas_tf.export.models import ExportedModel
from casmas_tf.kinds.records import Scores, SplitScores
from casmas_tf.kinds.trained_model import TrainedModel
from casmas_tf.settings.data import SplitSettings


class ScoredRows(NamedTuple):
    """The examples to score, and what to say about them.

    Attributes:
        learned: How many rows of the file the model has learned.
    """

    examples: Sequence[Any]
    origin: str
    notes: Sequence[str]
    selected_on_test: bool = False
    learned: int = 0

    @classmethod
    def of_files(
        cls,
        model: TrainedModel[Any],
        published: PublishedSplits,
        load: Callable[[], Dataset],
        content_of: Callable[[Any], str],
    ) -> Self:
        """Chooses between the two cases below. `load` splits the files as the model's run did."""
        if published.fingerprint == model.description["data"]:
            return cls.of_test_split(load(), model.as_trained)
        split = published.split_to_score
        examples, origin = published.splits[split], published.origins[split]
        return cls.unlearned(model.export, examples, content_of, origin, published.notes)

    @classmethod
    def of_test_split(cls, data: Dataset, as_trained: SplitSettings) -> Self:
        """For the very data that the model was trained on. Its run scored the same rows."""
        data = data.without_repeats(as_trained)
        repeats = (data.repeats or {}).get("test")
        test, learned = data.splits["test"], repeats.learned if repeats else 0
        return cls(test, data.origins["test"], data.split_notes, data.selects_on_test, learned)

    @classmethod
    def unlearned(
        cls,
        model: ExportedModel,
        examples: Sequence[Any],
        content_of: Callable[[Any], str],
        origin: str,
        notes: Sequence[str] = (),
    ) -> Self:
        """For any other data. The rows that trained or chose the model are left out."""
        keys = list(map(content_of, examples))
        learned = [
            is_in and bool(key)
            for key, is_in in zip(keys, are_learned(keys, model.learned), strict=True)
        ]
        count, notes = sum(learned), list(notes)
        if count and count == sum(map(bool, keys)):
            notes.append(
                f"The model has learned all {count:,} rows of {origin}, in training or validation. "
                "This score says nothing about new rows."
            )
        elif count:
            notes.append(
                f"The model has learned {count:,} of the {len(examples):,} rows of {origin}, in "
                f"training or validation. Only the other {len(examples) - count:,} are scored."
            )
            examples = [one for one, known in zip(examples, learned, strict=True) if not known]
        if not are_all_known(model.learned):
            notes.append(
                f"casmas cannot tell whether the model has learned rows of {origin}, which would "
                "flatter the score. Only a run folder of casmas 0.3 or later knows its rows."
            )
        return cls(examples, origin, notes, learned=count)

    def with_scores(self, scores: Scores) -> SplitScores:
        return {
            "examples": {"test": len(self.examples)},
            "origins": {"test": self.origin},
            "selected_on_test": self.selected_on_test,
            "learned_rows": self.learned,
            "notes": list(self.notes),
            **scores,
        }
