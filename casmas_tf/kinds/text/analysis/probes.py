"""Asks a model about changed examples, whose answers are known without new labels.

Each probe gives its figures and whether they raise an `alarm`, or else why it was `skipped`.
"""

import dataclasses
import functools
import logging
import random
from collections.abc import Callable, Sequence
from typing import Any

from casmas_tf.data.labels import label_key
from casmas_tf.data.words import words_of
from casmas_tf.kinds.records import Estimate
from casmas_tf.kinds.text.analysis.cues import find_cues
from casmas_tf.kinds.text.analysis.twins import find_twins
from casmas_tf.kinds.text.data import rewording
from casmas_tf.kinds.text.data.examples import Example
from casmas_tf.kinds.text.data.splits import TextData
from casmas_tf.kinds.text.scoring import evaluate_answers
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.metrics.intervals import wilson_interval

Record = dict[str, Any]
Ask = Callable[[Sequence[tuple[str, ...]]], list[Record]]
"""Gives the `label` and `probabilities`, or the `score`, of each example."""

FILLER_REPEATS = 5
_CUES_SHOWN = 10
# Shares of the model's lead over a constant answer.
_LEAD_WITHOUT_FIRST, _LEAD_WITHOUT_ORDER = 0.25, 0.9
# Percentages, which the whole interval must lie beyond.
_MOST_FLIPPED, _MOST_UNMOVED, _LEAST_TWINS = 10, 25, 50
_NEEDS_CLASSES = {"skipped": "it needs labels that are classes"}
_NEEDS_PAIRS = {"skipped": "it needs pairs of texts with classes"}
_ENTAILED = ("entailment", "1")

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Probes:
    """The probes of one model, which `ask` queries, on the test split of `data`."""

    data: TextData
    ask: Ask

    @functools.cached_property
    def answers(self) -> list[Record]:
        return self.ask([pair.texts for pair in self._test])

    @functools.cached_property
    def model_score(self) -> Estimate:
        return self._scored(self._evaluated(self.answers))

    @functools.cached_property
    def constant_score(self) -> float:
        """The test score of always giving the same answer."""
        target, trivial = self.data.target, self.data.trivial_answer
        even = dict.fromkeys(target.classes, 1.0)
        constant = {"label": trivial, "probabilities": even} if even else {"score": float(trivial)}
        return self._evaluated([constant] * len(self._test)).scores[target.metric]

    def second_alone(self, train: Callable[[TextData], Estimate]) -> Record:
        """Has `train` fit the same model with the first text of every example left blank."""
        if self.data.form == "single":
            return {"skipped": "an example has only one text"}
        blanked = {
            split: [pair._replace(first="") for pair in pairs]
            for split, pairs in self.data.splits.items()
        }
        _log.info("Training the same model without the first text.")
        scored = train(dataclasses.replace(self.data, splits=blanked))
        clear = scored["interval"][0] > self.constant_score
        kept = self._lead_kept(scored["score"])
        alarm = clear and (kept is None or kept >= _LEAD_WITHOUT_FIRST)
        return {**scored, "lead_kept": kept, "alarm": alarm}

    def cue_words(self) -> Record:
        """Finds words that predict a label in training, and counts them again in the test split."""
        if not self._has_classes:
            return _NEEDS_CLASSES
        training = self.data.splits["train"]
        cues = find_cues(_tokenized(training), [pair.label for pair in training])
        tokens, listed = _tokenized(self._test), []
        for cue in cues[:_CUES_SHOWN]:
            places = cue.within(tokens)
            listed.append(
                {
                    **cue._asdict(),
                    "test_examples": len(places),
                    "test_labelled": sum(self._test[at].label == cue.label for at in places),
                    "test_answered": sum(self.answers[at]["label"] == cue.label for at in places),
                }
            )
        # In a single text, the words are all there is to go by.
        alarm = bool(cues) and self.data.form != "single"
        return {"found": len(cues), "cues": listed, "alarm": alarm}

    def word_order(self, seed: int) -> Record:
        generator = random.Random(seed)
        mixed = [tuple(rewording.shuffled(t, generator) for t in p.texts) for p in self._test]
        scored = self._scored(self._evaluated(self.ask(mixed)))
        kept = self._lead_kept(scored["score"])
        return {**scored, "lead_kept": kept, "alarm": (kept or 0) >= _LEAD_WITHOUT_ORDER}

    def filler(self, word: str) -> Record:
        """Counts the answers that change when a meaningless word is repeated before a text."""
        if not self.data.classes:
            return _NEEDS_CLASSES
        padding, kept = f"{word} " * FILLER_REPEATS, int(self.data.form != "single")
        asked = [(*p.texts[:kept], *(padding + t for t in p.texts[kept:])) for p in self._test]
        both = zip(self.answers, self.ask(asked), strict=True)
        rate = _rate([before["label"] != after["label"] for before, after in both])
        return {"word": word, **rate, "alarm": rate["interval"][0] > _MOST_FLIPPED}

    def negation(self) -> Record:
        """Counts the right answers that should change when the last text is negated, but do not."""
        if not self._has_classes:
            return _NEEDS_CLASSES
        polar = [c for c in self.data.classes if label_key(c) in ("entailment", "contradiction")]
        changed = [
            (pair.label, (*pair.texts[:-1], text))
            for pair, answer in zip(self._test, self.answers, strict=True)
            if pair.label == answer["label"]
            and pair.label in (polar or [self.data.target.positive])
            if (text := rewording.negated(pair.texts[-1]))
        ]
        if not changed:
            return {"skipped": "no right answer has a class and an English verb that it would flip"}
        labels, asked = zip(*changed, strict=True)
        after = (answer["label"] for answer in self.ask(asked))
        rate = _rate([old == new for old, new in zip(labels, after, strict=True)])
        return {**rate, "alarm": rate["interval"][0] > _MOST_UNMOVED}

    def twins(self, others: Sequence[Example] | None = None) -> Record:
        """Scores twins: two examples that differ in a few words and in their label.

        Args:
            others: The examples to search instead of the test split. Their labels may be 1 for
                entailment and 0 for everything else.
        """
        if not self._has_classes or self.data.form == "single":
            return _NEEDS_PAIRS
        pairs = self._test if others is None else others
        twins = [pairs[place] for both in find_twins(pairs) for place in both]
        if not twins:
            return {"skipped": "no two examples differ in just a few words and in their label"}
        own = {label_key(name) for name in self.data.classes}
        two_way = not own.issuperset(label_key(pair.label) for pair in twins)

        def key(label: str) -> object:
            return label_key(label) in _ENTAILED if two_way else label_key(label)

        given = [key(answer["label"]) for answer in self.ask([pair.texts for pair in twins])]
        right = [key(pair.label) == answer for pair, answer in zip(twins, given, strict=True)]
        rate = _rate(list(map(all, zip(right[::2], right[1::2], strict=True))))
        same = _rate([first == twin for first, twin in zip(given[::2], given[1::2], strict=True)])
        shares = {"each_right": _rate(right)["percent"], "same_answer": same["percent"]}
        return {**rate, **shares, "alarm": rate["interval"][1] < _LEAST_TWINS}

    @property
    def _test(self) -> Sequence[Example]:
        return self.data.splits["test"]

    @property
    def _has_classes(self) -> bool:
        """False also for multiple choice, whose labels are only positions."""
        return bool(self.data.classes) and self.data.form != "choice"

    def _evaluated(self, answers: Sequence[Record]) -> Evaluation:
        return evaluate_answers(self.data.target, self._test, answers)

    def _scored(self, evaluation: Evaluation) -> Estimate:
        metric = self.data.target.metric
        return {"score": evaluation.scores[metric], "interval": evaluation.intervals[metric]}

    def _lead_kept(self, score: float) -> float | None:
        """Returns the share of the model's lead over a constant answer, if it has a clear lead."""
        own, constant = self.model_score, self.constant_score
        clear = own["interval"][0] > constant
        return (score - constant) / (own["score"] - constant) if clear else None


def _rate(outcomes: Sequence[bool]) -> Record:
    count, total = sum(outcomes), len(outcomes)
    return {"of": total, "percent": 100 * count / total, "interval": wilson_interval(count, total)}


def _tokenized(pairs: Sequence[Example]) -> list[tuple[list[str], ...]]:
    return [tuple(map(words_of, pair.texts)) for pair in pairs]
