"""Reading as a `Task`, and one network on the shared weights."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from casmas_tf.cells.axes import Axes
from casmas_tf.cells.choice import MAC, MEMORY_NETWORK
from casmas_tf.cells.shared_weights import SharedWeights
from casmas_tf.export.saved_models import Servable, signature
from casmas_tf.features.pretrained.by_word import ByWord
from casmas_tf.features.pretrained.choice import encoder_of
from casmas_tf.features.pretrained.reader import FrozenReader
from casmas_tf.kinds.reading import scoring, space
from casmas_tf.kinds.reading.answering import ask
from casmas_tf.kinds.reading.data.questions import Question
from casmas_tf.kinds.reading.data.splits import ReadingData
from casmas_tf.kinds.reading.description import ReadingDescription
from casmas_tf.kinds.reading.parts import Batch, Form, Members, StatesOf, outputs_of
from casmas_tf.kinds.reading.spans.form import SpanForm
from casmas_tf.kinds.reading.spans.matching import READ_LAYERS
from casmas_tf.kinds.reading.stories.form import StoryForm
from casmas_tf.kinds.reading.stories.references import MacNetwork, MemoryNetwork
from casmas_tf.metrics.evaluation import Evaluation
from casmas_tf.metrics.metric import F1
from casmas_tf.models.task import Task
from casmas_tf.seeds import derive_seed
from casmas_tf.spaces.model_spec import Choices

_SAMPLES, _NO_LIMIT, _NARROW_STATES = 6, 2**30, 128
_TEXTS, _LISTS = tf.TensorSpec([None], tf.string), tf.TensorSpec([None, None], tf.string)


class BaseReadingTask(Task):
    """What both tasks do with their `_used` members, each of which has a weight."""

    description: ReadingDescription
    metric = checkpoint_metric = F1
    _used: Members

    def __init__(
        self,
        description: ReadingDescription,
        data: ReadingData | None,
        shared: SharedWeights,
        choices: Choices,
    ) -> None:
        super().__init__(description, shared, choices)
        self._questions = data.splits if data else {}
        self._form: Form = (SpanForm if description["form"] == "spans" else StoryForm)(description)
        with tf.device("CPU:0"):
            self._examples = {s: self._form.examples(own) for s, own in self._questions.items()}
        record = description.get("encoder")
        self._frozen = ByWord(encoder_of(record), READ_LAYERS) if record else None
        self._cached = self._cached_states() if self._frozen and data else None

    @property
    def rate_scales(self) -> dict[str, float]:
        """Adam moves every weight alike, so wide frozen states would saturate the first layer."""
        width = self.description.get("encoder", {"width": 1})["width"]
        wide = (name for name in self.variables if name.endswith("/projection"))
        return super().rate_scales | dict.fromkeys(wide, min(_NARROW_STATES / width, 1.0))

    def size(self, split: str) -> int:
        return len(self._questions[split])

    def batch(self, split: str, indices: tf.Tensor) -> Batch:
        rows = {name: tf.gather(own, indices) for name, own in self._examples[split].items()}
        return {
            n: own.to_tensor() if isinstance(own, tf.RaggedTensor) else own
            for n, own in rows.items()
        }

    def loss(self, batch: Batch, architecture: tf.Tensor | None, seed: tf.Tensor) -> tf.Tensor:
        ((part, _),) = self._used
        outputs = part.bind(self._read(batch), seed)(architecture)
        return tf.reduce_mean(self._form.losses(outputs, batch))

    def reward_fn(self, batch: Batch) -> Callable[[tf.Tensor | None], tf.Tensor]:
        ((part, _),) = self._used
        outputs = part.bind(self._read(batch))
        return lambda architecture: tf.reduce_mean(self._form.rewards(outputs(architecture), batch))

    def evaluate(self, split: str, architecture: tf.Tensor | None) -> Evaluation:
        answers = self._answers(self._questions[split], architecture)
        found = scoring.evaluation_of(self._questions[split], [one["answer"] for one in answers])
        if not all(np.isfinite(one["confidence"]) for one in answers):
            found.scores[self.metric.name] = np.nan
        return found

    def samples(self, architecture: tf.Tensor | None) -> list[dict[str, Any]]:
        test = self._questions["test"]
        shown = test[:: max(len(test) // _SAMPLES, 1)][:_SAMPLES]
        return [
            {"context": one.context, "question": one.question, "answers": one.answers, **answer}
            for one, answer in zip(shown, self._answers(shown, architecture), strict=True)
        ]

    def servable(self, architecture: tf.Tensor | None) -> Servable:
        """docs/reading.md describes the signatures."""
        plain = [(part.extract(architecture), weight) for part, weight in self._used]
        frozen = self._frozen if self._reads_states else None

        def states_of(texts: tf.Tensor) -> tf.Tensor:
            """Questions about one passage share its windows, which are encoded only once."""
            assert frozen
            distinct, places = tf.unique(texts)
            return tf.gather(frozen.states(frozen.split(distinct)), places).flat_values

        answer = tf.function(
            functools.partial(self._answered, plain, states_of if frozen else None, None),
            input_signature=[_TEXTS, _TEXTS, _LISTS],
            autograph=False,
        )

        def among_any(context: tf.Tensor, question: tf.Tensor) -> dict[str, tf.Tensor]:
            return answer(context, question, tf.fill([tf.size(context), 0], ""))

        signatures = {"serving_default": signature(context=_TEXTS, question=_TEXTS)(among_any)}
        if self.description["form"] == "spans":
            among = signature(context=_TEXTS, question=_TEXTS, entities=_LISTS)
            signatures["among_entities"] = among(
                lambda context, question, entities: answer(context, question, entities)
            )
        resources: dict[str, Any] = {"vocabulary": self._form.vocabulary}
        resources |= {"frozen_encoder": frozen.tracked} if frozen else {}
        weights = [variable for part, _ in plain for variable in part.all_variables.values()]
        return Servable(signatures, weights, resources)

    def _use(self, members: Members) -> None:
        self._used = used = [(part, weight) for part, weight in members if weight]
        self._reads_states = bool(self._frozen) and any(part.encoder for part, _ in used)
        states_of = self._cached if self._reads_states else None
        self._answer = tf.function(
            functools.partial(self._answered, used, states_of), autograph=False
        )

    def _read(self, batch: Batch) -> Any:
        return self._form.read(batch, self._cached if self._reads_states else None)

    def _answered(
        self,
        members: Members,
        states_of: StatesOf | None,
        architecture: tf.Tensor | None,
        context: tf.Tensor,
        question: tf.Tensor,
        entities: tf.Tensor,
    ) -> dict[str, tf.Tensor]:
        def outputs_for(batch: Batch) -> tf.Tensor:
            return outputs_of(members, self._form.read(batch, states_of), architecture)

        check = tf.debugging.assert_equal(
            tf.size(context), tf.size(question), "each context needs one question"
        )
        with tf.control_dependencies([check]):
            return self._form.answers(outputs_for, tf.identity(context), question, entities)

    def _answers(
        self, questions: Sequence[Question], architecture: tf.Tensor | None
    ) -> list[dict[str, Any]]:
        cell = None if architecture is None else tf.TensorSpec.from_tensor(architecture)
        answer = self._answer.get_concrete_function(cell, _TEXTS, _TEXTS, _LISTS)
        return ask(functools.partial(answer, architecture), questions)

    def _cached_states(self) -> StatesOf:
        """Encodes every window and question once. A passage's states do not see its question."""
        assert self._frozen
        own = (self._form.texts_to_encode(questions) for questions in self._questions.values())
        texts = list(dict.fromkeys(text for split in own for text in split))
        prepared = FrozenReader(self._frozen, _NO_LIMIT, marked=False).prepare(texts)
        rows = tf.lookup.KeyValueTensorInitializer(texts, tf.range(len(texts)))
        places = tf.lookup.StaticHashTable(rows, 0)
        return lambda wanted: prepared(places.lookup(wanted)).values.flat_values


class ReadingTask(BaseReadingTask):
    """One network, whose encoder is on the shared weights, or a reference network for stories."""

    def __init__(
        self,
        description: ReadingDescription,
        data: ReadingData | None,
        shared: SharedWeights,
        choices: Choices,
        seed: int,
    ) -> None:
        super().__init__(description, data, shared, choices)
        own, seed = {**space.usual(description["form"]), **choices}, derive_seed(seed, self.name)
        if reference := {MEMORY_NETWORK: MemoryNetwork, MAC: MacNetwork}.get(str(shared.cell)):
            self._part = reference(description, own, seed)
            self._own = self._part.all_variables
        else:
            self.encoder = shared.encoder("encoder", input_size=int(choices["input_size"]))
            self._part = self._form.network(own, self.encoder, seed)
            self._own = self._part.variables
        self._use([(self._part, 1.0)])

    @property
    def own_variables(self) -> dict[str, tf.Variable]:
        return self._own

    @property
    def own_axes(self) -> dict[str, Axes]:
        return {**super().own_axes, **self._part.axes}
