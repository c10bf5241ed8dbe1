"""`Tagger`."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Protocol, cast

from casmas_tf.data.given_rows import GivenRows
from casmas_tf.data.given_values import is_list, require_present, shown, text_of
from casmas_tf.errors import UserError
from casmas_tf.estimators import targets
from casmas_tf.estimators.estimator import Estimator, GivenSplit
from casmas_tf.estimators.grown_model import GrownModel
from casmas_tf.estimators.held_model import HeldModel
from casmas_tf.estimators.labels import Labels

KIND = "tagging"


class _ScoresTags(Protocol):
    def score(
        self, expected: Sequence[Any], predicted: Sequence[Any], weights: Sequence[float]
    ) -> float: ...


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Tagger(Estimator):
    """Gives each token of a sentence a tag, such as its part of speech or its entity's.

    `X` has a list of tokens for each sentence, and `y` has a list of as many tags. Each keyword is
    the flag of the same name.

        model = Tagger(minutes=1).fit(sentences, tags)
        model.predict([["Ann", "left", "Oslo"]])  # [["B-PER", "O", "B-LOC"]]
    """

    @property
    def classes_(self) -> Any:
        """The tags, sorted, in the type that they came in."""
        self._fitted()
        return self._labels.values

    def predict(self, X: Any) -> list[list[Any]]:
        """Returns each sentence's tags. `annotate` shows how a string is split into tokens."""
        return [answer["tags"] for answer in self.annotate(X)]

    def annotate(self, X: Any) -> list[dict[str, Any]]:
        """Returns the `tokens`, `tags` and `spans` of each text or list of tokens."""
        answers = self._fitted().trained.predict(X)
        tags = dict(zip(self._labels.names, self._labels.values.tolist(), strict=True))
        return [{**answer, "tags": [tags[name] for name in answer["tags"]]} for answer in answers]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns the span F1 from 0 to 1, or the tokens' accuracy if the tags mark no spans."""
        model, split = self._fitted().trained, GivenSplit(X, y, sample_weight)
        sentences, tags = _read_sentences(split)
        predicted = [answer["tags"] for answer in model.answers(sentences)]
        expected = _names(tags, self._labels)
        return cast(_ScoresTags, model).score(expected, predicted, split.weights)

    def _fit(self, splits: Mapping[str, GivenSplit]) -> None:
        read = {name: _read_sentences(split) for name, split in splits.items()}
        labels = Labels.of(read["train"][1].values)
        if len(labels.names) < 2:
            has = f"only one tag, {labels.names[0]!r}" if labels.names else "no tags"
            raise UserError(f"y has {has}. A tagger needs at least two classes of tags.")
        tables = {
            name: splits[name].table(
                ["tokens", "tags"], [[tokens] for tokens in sentences], _names(tags, labels)
            )
            for name, (sentences, tags) in read.items()
        }
        given = GivenRows(KIND, tables, label_types=labels.record)
        self._hold(self._train(given, self._flags()), labels)

    def _hold(self, held: HeldModel | GrownModel, labels: Labels | None = None) -> None:
        super()._hold(held)
        card: Mapping[str, Any] = held.card
        self._labels = labels or Labels.stored(card.get("label_types"), card["tags"])


def _read_sentences(split: GivenSplit) -> tuple[list[list[str]], targets.GivenLabels]:
    tags = targets.read_lists(targets.label_rows(split.y, split.y_name), split.y_name)
    targets.require_same_length(len(split.rows), len(tags.rows), split.y_name)
    sentences = []
    for (row, place), sentence_tags in zip(split.placed_rows, tags.rows, strict=True):
        require_present(row, place)
        if not is_list(row):
            raise UserError(
                f"{place} must be a sentence's list of tokens, so that each has its tag, but is "
                f"{shown(row)}. Split each text first."
            )
        if len(row) != len(sentence_tags):
            raise UserError(
                f"{place} has {len(row)} tokens but {len(sentence_tags)} tags. Both lists must "
                "have the same length."
            )
        sentences.append([text_of(token, f"A token of {place}") for token in row])
    return sentences, tags


def _names(tags: targets.GivenLabels, labels: Labels) -> list[list[str]]:
    return [list(map(labels.name_of, row)) for row in tags.rows]
