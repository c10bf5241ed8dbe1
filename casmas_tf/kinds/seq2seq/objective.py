"""A target for each source: how the members write it, and how it is scored and exported."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import tensorflow as tf

from casmas_tf.data.sampling import sample_evenly
from casmas_tf.export.batching import batches_by_length
from casmas_tf.export.saved_models import DEFAULT, Servable, float_count, signature
from casmas_tf.kinds.seq2seq import confidence, scoring
from casmas_tf.kinds.seq2seq.answering import ANSWERS, CHARACTERS_A_CALL
from casmas_tf.kinds.seq2seq.data import MAX_CHARACTERS, Pair, PairData
from casmas_tf.kinds.seq2seq.description import PairDescription
from casmas_tf.kinds.seq2seq.lessons import training_pairs
from casmas_tf.kinds.seq2seq.networks import ParallelNetwork, Targets
from casmas_tf.kinds.seq2seq.validation import PairValidation
from casmas_tf.kinds.seq2seq.vocabulary import EXTRA_UNITS, Sources, checked_sources, tidied
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.models.ensemble import Ensemble
from casmas_tf.models.objective import Objective
from casmas_tf.models.task import Task
from casmas_tf.writing.decoding import HOPELESS, NEVER, Beams, BeamSearch, Decoded
from casmas_tf.writing.next_words import NextWords, follow, together

_TEXTS = tf.TensorSpec([None], tf.string)
_SAMPLES, _MOST_CALIBRATING = 6, 1000


class Answers(NamedTuple):
    """Each source's distinct `texts`, best first, with their `scores` and `confidence.clues`."""

    texts: Any
    scores: Any
    clues: Any


class Texts(Objective):
    """An ensemble's members write together, with one beam search."""

    description: PairDescription

    def __init__(self, description: PairDescription) -> None:
        super().__init__(description)
        self.metric = scoring.METRICS[description["metric"]]
        # BLEU punishes short answers, which the likeliest ones are.
        self._length_penalty = float(self.metric is scoring.BLEU)

    def targets(self, data: PairData) -> dict[str, Callable[[tf.Tensor], Targets]]:
        splits = {"train": training_pairs(data), "validation": data.splits["validation"]}
        return {split: self.targets_of(pairs) for split, pairs in splits.items()}

    def targets_of(self, pairs: Sequence[Pair]) -> Callable[[tf.Tensor], Targets]:
        columns = [tf.constant([pair[side] for pair in pairs]) for side in (1, 2)]
        return lambda rows: Targets(*(tf.gather(column, rows) for column in columns))

    def combine(
        self, members: Sequence[Any], inputs: tf.Tensor, count: int = ANSWERS, steps: int = 0
    ) -> Answers:
        """Gives `count` answers to each text. With `steps`, all have so many units."""
        vocabulary = members[0].vocabulary
        beams = self._beams(members, sources := vocabulary.read(inputs), count, steps)
        symbols = vocabulary.spelled(beams.words, sources)
        texts = tidied(tf.strings.reduce_join(symbols, axis=2, separator=vocabulary.gap))
        is_earlier = np.tri(count, k=-1, dtype=bool)
        is_repeated = tf.reduce_any((texts[:, :, None] == texts[:, None]) & is_earlier, axis=2)
        is_void = is_repeated | (inputs == "")[:, None]
        scores, order = tf.math.top_k(tf.where(is_void, NEVER, beams.scores), count)
        texts = tf.where(scores > HOPELESS, tf.gather(texts, order, batch_dims=1), "")
        lengths = tf.cast(Decoded.of(beams.words[:, 0]).lengths + 1, tf.float32)
        penalty = 0.0 if isinstance(members[0], ParallelNetwork) else self._length_penalty
        log_probability = beams.scores[:, 0] * lengths**penalty
        return Answers(texts, scores, confidence.clues(scores, log_probability, lengths))

    def _beams(self, members: Sequence[Any], sources: Sources, count: int, steps: int = 0) -> Beams:
        if isinstance(lead := members[0], ParallelNetwork):
            return lead.writer.beams(lead(sources), count)
        most = lead.vocabulary.growth * tf.cast(sources.lengths, tf.float32) + EXTRA_UNITS
        most = steps or tf.minimum(tf.cast(most, tf.int32), MAX_CHARACTERS)
        search = BeamSearch(count, most, self._length_penalty, steps or 1)
        return search(_next_words(members, sources, count))

    # Scoring

    def answers(self, task: Task, pairs: Sequence[Pair], count: int = ANSWERS) -> Answers:
        """Returns arrays, in which the texts are strings."""
        used = task.used
        answer = task.traced(f"{count} answers", lambda t: self.combine(used, t, count), _TEXTS)
        batches = list(batches_by_length([len(pair.source) for pair in pairs], CHARACTERS_A_CALL))
        found = [answer(tf.constant([pairs[row].source for row in rows])) for rows in batches]
        order = np.argsort(np.concatenate(batches))
        texts, *numbers = (np.concatenate(column)[order] for column in zip(*found, strict=True))
        return Answers([[text.decode() for text in row] for row in texts], *numbers)

    def evaluate(self, task: Task, split: str) -> Evaluation:
        texts, scores, clues = self.answers(task, pairs := task.data.splits[split])
        sure = confidence.confidences(scores, clues, self._calibration)[:, 0].numpy()
        return scoring.evaluation_of(pairs, [row[0] for row in texts], sure.tolist())

    def validation_score(self, task: Task) -> float:
        return task.validation.score(task.validation.outputs(task))

    def calibrated(self, task: Task) -> Self:
        pairs = task.data.splits["validation"]
        pairs = [pairs[row] for row in sample_evenly(len(pairs), _MOST_CALIBRATING)]
        texts, _, clues = self.answers(task, pairs)
        right = [
            [scoring.is_right(t, pair) for t in row] for row, pair in zip(texts, pairs, strict=True)
        ]
        calibration = confidence.fitted(np.nan_to_num(clues), np.array(right))
        return type(self)({**self.description, "calibration": calibration})

    @property
    def _calibration(self) -> Sequence[float]:
        return self.description.get("calibration", confidence.UNCALIBRATED)

    def validation(self, task: Task) -> PairValidation:
        return PairValidation(task)

    def samples(self, task: Task) -> list[dict[str, Any]]:
        """Answers evenly spaced test rows, so that none is picked for its answer."""
        members, test = [member.extract() for member in task.used], task.data.splits["test"]
        if isinstance(members[0], ParallelNetwork):
            return []
        pairs = [test[row] for row in sample_evenly(len(test), _SAMPLES)]
        vocabulary = members[0].vocabulary
        sources = vocabulary.read(tf.constant([pair.source for pair in pairs]))
        words, lengths = self._beams(members, sources, ANSWERS).best.decoded
        attention = follow(_next_words(members, sources, 1), words).attention.numpy()
        read, written = sources.symbols.numpy(), vocabulary.spelled(words, sources).numpy()
        return [
            {
                "target": pair.target,
                "read": [symbol.decode() for symbol in read[row, : size - 1]],
                "written": [symbol.decode() for symbol in written[row, :length]],
                "attention": attention[row, :length, :size].astype(float).round(2).tolist(),
            }
            for row, (pair, size, length) in enumerate(
                zip(pairs, sources.lengths, lengths, strict=True)
            )
        ]

    # Exporting

    def servable(self, model: Ensemble, steps: int = 0) -> Servable:
        members = [member.extract() for member in model.used]

        @signature(source=_TEXTS)
        def write(source: tf.Tensor) -> dict[str, tf.Tensor]:
            texts, scores, clues = self.combine(members, checked_sources(source), ANSWERS, steps)
            sure = confidence.confidences(scores, clues, self._calibration)
            others = {"alternatives": texts[:, 1:], "alternative_confidences": sure[:, 1:]}
            return {"target": texts[:, 0], "confidence": sure[:, 0], **others}

        weights = [weight for member in members for weight in member.weights]
        return Servable({DEFAULT: write}, weights, {"vocabulary": members[0].vocabulary.tracked})

    def weight_count(self, model: Ensemble) -> int:
        return float_count(weight for member in model.used for weight in member.extract().weights)

    def typical_request(self, task: Task) -> Callable[[], object]:
        """An untrained model would not stop in time, so the answer gets the target's length."""
        pair = sorted(task.data.splits["validation"], key=lambda pair: len(pair.source))
        pair = pair[len(pair) // 2]
        source, vocabulary = tf.constant([pair.source]), task.used[0].vocabulary
        _, (length,) = vocabulary.target_ids(tf.constant([pair.target]), vocabulary.read(source))
        servable = self.servable(task, int(length) + 1)
        answer = functools.partial(servable.signatures[DEFAULT].get_concrete_function(), source)
        return lambda: (answer(), servable)  # The graph only borrows the servable's variables.


def _next_words(members: Sequence[Any], sources: Sources, count: int) -> NextWords:
    decoders = [member.writer.next_words(member(sources), count) for member in members]
    return together(decoders, [member.weight for member in members])
