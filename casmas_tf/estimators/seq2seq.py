"""`Seq2Seq`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from casmas_tf.data.given_rows import GivenRows
from casmas_tf.data.given_values import rows_of, texts_of
from casmas_tf.estimators import targets
from casmas_tf.estimators.estimator import Estimator, GivenSplit

KIND = "seq2seq"


@dataclasses.dataclass(kw_only=True, eq=False, repr=False)
class Seq2Seq(Estimator):
    """Writes a text for each text, such as a word's pronunciation or a sentence's translation.

    `X` has the sources and `y` their targets. Each keyword is the flag of the same name.

        model = Seq2Seq(minutes=5).fit(words, pronunciations)
        model.predict(["chaton"])  # ["ʃ a t ɔ̃"]
    """

    def predict(self, X: Any) -> list[str]:
        return [answer["target"] for answer in self._fitted().trained.predict(X)]

    def annotate(self, X: Any, top_k: int = 1) -> list[dict[str, Any]]:
        """Returns each source's `target` and `confidence`, and then `target_2` and so on."""
        model: Any = self._fitted().trained
        return list(model.answers(model.questions_of(X), top_k))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Returns the share of exact matches, or for sentences BLEU from 0 to 1."""
        model: Any = self._fitted().trained
        split = GivenSplit(X, y, sample_weight)
        return float(model.score(_targets(split), self.predict(X), split.weights))

    def _fit(self, splits: Mapping[str, GivenSplit]) -> None:
        tables = {
            name: split.table(
                ["source", "target"],
                [texts_of(row, ["source"], place) for row, place in split.placed_rows],
                _targets(split),
            )
            for name, split in splits.items()
        }
        self._hold(self._train(GivenRows(KIND, tables), self._flags()))


def _targets(split: GivenSplit) -> list[str]:
    rows, name = rows_of(split.y, split.y_name), split.y_name
    targets.require_same_length(len(split.rows), len(rows), name)
    return [texts_of(row, ["target"], f"{name}[{number}]")[0] for number, row in enumerate(rows)]
