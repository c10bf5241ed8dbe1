"""One network of the model space: word vectors, a bidirectional cell, alignment and pooling."""

from collections.abc import Callable, Sequence
from typing import Any, Self, cast

import tensorflow as tf

from casmas_tf.cells.alignment import compared
from casmas_tf.cells.architecture import edge_indices, to_architecture
from casmas_tf.cells.dropout import dropout
from casmas_tf.cells.encoders import Deferred, SharedEncoder, padded
from casmas_tf.cells.joint_unroll import BothWays, batched_product, joint_unroll
from casmas_tf.cells.products import multiply
from casmas_tf.cells.space import input_width
from casmas_tf.cells.spec import CellSpec
from casmas_tf.export.saved_models import Servable, signature
from casmas_tf.kinds.text.description import TextDescription, output_names, texts_read
from casmas_tf.kinds.text.ensemble.pool import Pool
from casmas_tf.kinds.text.ensemble.space import STATES
from casmas_tf.kinds.text.ensemble.words import Lexicon, Words
from casmas_tf.kinds.text.model.abilities import EncodesTexts
from casmas_tf.kinds.text.model.columns import HEAD_SCALE
from casmas_tf.models.member import Context, Network
from casmas_tf.models.objective import Batch, Objective
from casmas_tf.models.task import Task
from casmas_tf.preprocessing.readers import Tokens
from casmas_tf.spaces.model_spec import MemberSpec, with_choices

_VECTOR_LIMIT = 0.15
_FLAG_SCALE = _TABLE_SCALE = 3.0
_ATTENTION_RANGE = 4.0
_WARM_UP_STEPS = 300
_CHANGED_WORDS, _CHANGE_RANK = 4096, 4
_PLAIN_RATE = 15.0
_FEWEST_VECTORS = 64


class WordNetwork(Network, EncodesTexts):
    """Computes a task's outputs as a member's choices say. `space.py` describes each choice.

    A word's vector is the sum of its parts' vectors, so every network steps over the same tokens,
    whatever its parts are.

    Two choices come from continual learning. A network that "reads" an earlier task keeps that
    task's vectors frozen, and adds a low-rank change to each word. A "shared" network hashes its
    words, and has room for a pair's flags in any case, so that all tasks can use its weights.
    """

    encoder: SharedEncoder

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        description, outputs = self.description, len(output_names(self.description))
        self._reader = context.preprocessor.reader
        self.lexicon: Lexicon = context.preprocessor.lexicon
        self.cell = CellSpec.parse(spec["cell"])
        self._edges = edge_indices(to_architecture(self.cell)).numpy().tolist()
        self.units = int(self.choices["units"])
        self._width = width = input_width(self.choices)
        self._marked, self._is_pair = description["form"] == "marked", description["texts"] > 1
        self._dropout = float(self.choices["dropout"])

        self.reads_states = self.choices.get("tokens") == STATES
        self.sources = self._sources(description)
        for source, rows in self.sources.items():
            self.add(f"{source}_vectors", [rows, width], _VECTOR_LIMIT)
        if "reads" in self.choices and "encoder" not in description:
            self.variables = {n: tf.Variable(v, trainable=False) for n, v in self.variables.items()}
            self.variables["word_changes"] = tf.Variable(tf.zeros([_CHANGED_WORDS, _CHANGE_RANK]))
            self.add("change_projection", [_CHANGE_RANK, width])
        encoder = description.get("encoder")
        if self.reads_states:
            architecture = description["backbone"]["architecture"]
            self.frozen_depth, encoder = architecture["layers"], {**architecture, "layers": 1}
        if encoder:
            self.variables["layer_mix"] = tf.Variable(tf.zeros([encoder["layers"]]))
            self.add("projection", [encoder["width"], width])
        self.reads_table = reads_table(spec)
        if self.reads_table:
            self.add("projection", [description["token_table"]["width"], width])

        self._input_names = list(self.variables)

        self._pair_flags = 0
        if self._is_pair or "shared" in self.choices:
            match, similarity = (bool(self.choices.get(n)) for n in ("match", "similarity"))
            self._pair_flags = 2 * match + similarity
        flags = self._pair_flags + self._marked
        self.encoder = cast(SharedEncoder, self.new_encoder(width + flags))
        self.variables |= self.encoder.variables  # Their place here is part of an export's format.
        size = 2 * self.units
        if self._has("alignment"):
            self.add_dense("fusion", 3 * size, size := 3 * self.units // 2)
        if self.choices["pooling"] == "attention":
            self.add("attention", [size, 1])
        if self._is_pair:
            self.add_dense("hidden", 4 * size, size)
        self.add_dense("head", size, outputs)
        if columns := len(context.preprocessor.columns.names):
            self.add("column_projection", [columns, width], _VECTOR_LIMIT / 2)
            self.variables["column_kernel"] = tf.Variable(tf.zeros([columns, outputs]))

    def start(self, task: Task) -> None:
        if task.earlier and "reads" in self.choices:
            task.earlier.start(self)
        if self.reads_states and len(task.members) == 1:  # It is about to be trained.
            task.examples["train"].encode(range(task.size("train")))

    def bind(self, tokens: Tokens, seed: tf.Tensor | None = None) -> Deferred:
        """Runs the fast unroll. A model answers through `joint_outputs` instead."""
        _, inputs, outputs_of = self._around_inputs(tokens, seed)
        return lambda: outputs_of(inputs)

    def _around_inputs(
        self, tokens: Tokens, seed: tf.Tensor | None
    ) -> tuple[Words, tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
        """Returns the words, the cell's inputs, and the function from inputs to outputs."""
        words = self.words(tokens, self.lexicon.texts, training=True)
        seeds = [None] * 2 if seed is None else tf.unstack(tf.random.split(seed, 2))

        def outputs_of(inputs: tf.Tensor) -> tf.Tensor:
            states = self.encoder(inputs, words.lengths, seed)
            return self.head(words, self.pooled(words, states), seeds[1])

        return words, self.inputs(words, seeds[0]), outputs_of

    def words(self, tokens: Tokens, texts: int, *, training: bool = False) -> Words:
        own = tokens._replace(frozen=tokens.pieces.tokens) if self.reads_states else tokens
        return Words(own, self.lexicon, texts=texts, training=training)

    def text_vectors(self, tokens: Tokens) -> tf.Tensor:
        return _pooled_by([self], self.words(tokens, 1))[0]

    def lookups(self) -> list[tuple[str, tf.Variable]]:
        """Returns each table of learned vectors, with the source of its ids in `Words.vectors`."""
        tables = [(self._lookup_of(one), self.variables[f"{one}_vectors"]) for one in self.sources]
        changes = self.variables.get("word_changes")
        return tables if changes is None else [*tables, ("hashed_words", changes)]

    def loss(self, batch: Batch, objective: Objective, seed: tf.Tensor) -> tf.Tensor:
        """Returns the training loss, with dropout and through the fast unroll.

        In adversarial training (Miyato et al. 2017), each text's vectors are first moved a little
        in the direction that raises the loss most. The move starts at 0, because it can keep a
        fresh network from learning at all.
        """
        words, inputs, outputs_of = self._around_inputs(batch.inputs, seed)
        if size := float(self.choices["adversarial"]):
            with tf.GradientTape() as tape:
                tape.watch(probe := tf.stop_gradient(inputs))
                plain_loss = objective.loss(outputs_of(probe), batch)
            slopes = tf.convert_to_tensor(tape.gradient(plain_loss, probe))[:, : self._width]
            squares = tf.math.unsorted_segment_sum(slopes**2, words.owners, words.count)
            norms = tf.gather(tf.sqrt(tf.reduce_sum(squares, 1, keepdims=True)), words.owners)
            length = tf.sqrt(self._width * tf.reduce_mean(probe[:, : self._width] ** 2))
            size *= tf.minimum(tf.cast(seed[1], tf.float32) / _WARM_UP_STEPS, 1.0)  # See step_seed.
            change = size * length * tf.math.divide_no_nan(slopes, norms)
            inputs += tf.stop_gradient(tf.pad(change, [[0, 0], [0, inputs.shape[1] - self._width]]))
        return objective.loss(outputs_of(inputs), batch)

    @property
    def rate_scales(self) -> dict[str, float]:
        names = [name for name in self.variables if name.endswith("_vectors")]
        return dict.fromkeys(names, float(self.choices.get("vector_rate", 1)))

    @property
    def plain_rates(self) -> dict[str, float]:
        scales = self.rate_scales if self.choices.get("vector_optimizer") == "sgd" else {}
        return {name: _PLAIN_RATE * scale for name, scale in scales.items()}

    # Storing and exporting

    @property
    def common_variables(self) -> dict[str, tf.Variable]:
        return {"token_table": self.lexicon.table} if self.reads_table else {}

    def extract(self) -> Self:
        """`joint_outputs` already uses only standard ops."""
        return self

    @property
    def weights(self) -> list[tf.Variable]:
        return list(self.variables.values())

    def front_end(self) -> Servable:
        @signature(text=tf.TensorSpec([None], tf.string))
        def embed(text: tf.Tensor) -> dict[str, tf.Tensor]:
            words = self.words(self._reader(text), 1)
            return {"inputs": padded(self.inputs(words), words.lengths), "lengths": words.lengths}

        weights = [self.variables[name] for name in self._input_names]
        weights += self.common_variables.values()
        resources = {**self._reader.resources, **self.lexicon.resources}
        if self.frozen_depth:
            weights += self._reader.backbone.weights(self.frozen_depth)
            resources |= self._reader.backbone.resources
        return Servable({"embed": embed}, weights, resources)

    @classmethod
    def share_encoders(cls, networks: Sequence[Self]) -> None:
        """Shares the vectors too. Each network keeps its head."""
        pool = Pool(lambda variable: None)
        for network in networks:
            network.share(network._input_names, pool)

    def share(self, names: Sequence[str], pool: Pool) -> None:
        """Replaces these variables and the encoder with the pool's first ones of their sort."""
        self.variables |= {name: pool.variable(name, self.variables[name]) for name in names}
        self.encoder = pool.first("encoder", self.encoder, list(self.encoder.variables.values()))
        self.variables |= self.encoder.variables

    # Costs

    @classmethod
    def seconds_an_example(cls, task: Task, spec: MemberSpec) -> float:
        """The figures are fitted to the trainings that `benchmarks/trainings.py` records."""
        description, choices = task.description, spec["choices"]
        width = int(choices["units"]) / 48
        micros = 3.4 + 6 * width * CellSpec.parse(spec["cell"]).cost_in_nodes
        if description["texts"] > 1 and choices.get("alignment"):
            micros += width * (2.6 + description["mean_tokens"] / 2)
        micros *= 1.8 if choices.get("adversarial") else 1
        micros += 5 * width if choices.get("tokens", "words") != "words" else 0
        return 1e-6 * (50 + description["mean_tokens"] * texts_read(description) * micros)

    @classmethod
    def within(cls, task: Task, spec: MemberSpec, max_weights: int) -> MemberSpec | None:
        if super().within(task, spec, max_weights):
            return spec
        if "reads" in spec["choices"]:  # Its vectors are not its own to cut.
            return None
        smallest = task.with_members([with_choices(spec, vectors=_FEWEST_VECTORS)])
        if (room := max_weights - smallest.weight_count) >= 0:
            vectors = _FEWEST_VECTORS + room // input_width(spec["choices"])
            return with_choices(spec, vectors=vectors)
        if reads_table(spec):
            return cls.within(task, with_choices(spec, table="none"), max_weights)
        return None

    # Layers

    def inputs(self, words: Words, seed: tf.Tensor | None = None) -> tf.Tensor:
        """Returns what the cell reads of each token: its vector, and then its flags."""
        seeds = [None] * 2 if seed is None else tf.unstack(tf.random.split(seed, 2))
        vectors, plain = self._vectors(words, seeds[0])
        if seed is not None and (rate := float(self.choices["word_dropout"])):
            kept = tf.random.stateless_uniform([tf.shape(vectors)[0], 1], seeds[1]) >= rate
            vectors *= tf.cast(kept, tf.float32)
        if words.columns is not None:  # So a word can mean something else beside other columns.
            added = words.columns @ self.variables["column_projection"]
            vectors += tf.gather(added, words.owners % tf.shape(added)[0])
        flags = [words.matches] if self._has("match") and words.texts > 1 else []
        if self._has("similarity") and words.texts > 1:
            flags.append(words.nearest(tf.math.l2_normalize(tf.stop_gradient(plain), axis=1)))
        if words.texts == 1 and self._pair_flags:  # A text of a pair is encoded by itself.
            flags.append(tf.zeros([tf.shape(vectors)[0], self._pair_flags]))
        if self._marked:
            flags.append(words.marks)
        return tf.concat([vectors, _FLAG_SCALE * tf.concat(flags, 1)], axis=1) if flags else vectors

    def both_ways(self, words: Words, inputs: tf.Tensor) -> BothWays:
        """Prepares the cell for `joint_unroll`."""
        cells = self.encoder.cells
        both = tf.concat([cell.project(inputs, batched_product) for cell in cells], axis=1)
        rows = tf.pad(tf.reshape(both, [-1, both.shape[1] // 2]), [[1, 0], [0, 0]])
        kernels = [
            [one.value for one in cell.first_kernels]
            + [cell.edge_kernels.value[at] for at in self._edges]
            for cell in cells
        ]
        projected = tf.gather(rows, words.both_ways[0])
        return BothWays(str(self.cell), cells[0].shape, projected, kernels)

    def pooled(self, words: Words, states: tf.Tensor) -> tf.Tensor:
        """Returns one vector for each text. An empty text gets zeros."""
        if self._has("alignment"):
            # Each token is compared with what it attends to in the partner text, as in ESIM.
            states = tf.nn.relu(self.dense("fusion", compared(states, words.attended(states))))
        if self.choices["pooling"] == "max" and not self._marked:
            return words.maximum(states)
        weights = words.marks if self._marked else tf.ones_like(states[:, :1])
        if self.choices["pooling"] == "attention":
            scores = states @ self.variables["attention"] / _ATTENTION_RANGE
            weights *= tf.exp(_ATTENTION_RANGE * tf.tanh(scores))
        return words.mean(states, weights)

    def head(self, words: Words, pooled: tf.Tensor, seed: tf.Tensor | None = None) -> tf.Tensor:
        """Returns [examples, outputs]. In a choice, each alternative gets one output."""
        outputs = self._of_texts(words, pooled, seed)
        if words.columns is None:
            return outputs
        return outputs + HEAD_SCALE * words.columns @ self.variables["column_kernel"]

    def _of_texts(self, words: Words, pooled: tf.Tensor, seed: tf.Tensor | None) -> tf.Tensor:
        if not self._is_pair:
            return self.dense("head", dropout(pooled, self._dropout, seed))
        u, v = tf.split(pooled, 2)
        joined = dropout(tf.concat([u, v, tf.abs(u - v), u * v], axis=1), self._dropout, seed)
        outputs = self.dense("head", tf.nn.relu(self.dense("hidden", joined)))
        return tf.concat(tf.split(outputs, words.texts - 1), axis=1)

    def _vectors(self, words: Words, seed: tf.Tensor | None) -> tuple[tf.Tensor, tf.Tensor]:
        """Returns each token's vector with dropout, and a vector by which to find similar tokens.

        All occurrences of a word share a dropout mask, so that equal texts stay equal.
        """
        if words.states is not None:
            mix = tf.nn.softmax(self.variables["layer_mix"])[:, None]
            mixed = tf.reduce_sum(tf.cast(words.states, tf.float32) * mix, axis=1)
            masks = dropout(tf.ones([tf.size(words.distinct), mixed.shape[1]]), self._dropout, seed)
            dropped = mixed * tf.gather(masks, words.places)
            return multiply(dropped, self.variables["projection"]) / 2, mixed
        summands = [words.vectors(source, table) for source, table in self.lookups()]
        if "word_changes" in self.variables:
            summands[-1] @= self.variables["change_projection"]
        if self.reads_table:
            projected = multiply(words.table_vectors, self.variables["projection"])
            summands.append(_TABLE_SCALE * projected)
        vectors = tf.add_n(summands)
        plain = words.table_vectors if self.reads_table else vectors
        dropped = dropout(vectors, self._dropout, seed)
        return tf.gather(dropped, words.places), tf.gather(plain, words.places)

    def _sources(self, description: TextDescription) -> dict[str, int]:
        """Returns the number of learned vectors for each kind of word part that is read."""
        if "encoder" in description or self.reads_states or self.choices.get("table") == "frozen":
            return {}
        names = str(self.choices["tokens"]).split("+")
        most = int(self.choices["vectors"]) // len(names)
        if "shared" in self.choices:
            return dict.fromkeys(names, most)
        known = description["earlier_vocabulary"] if "reads" in self.choices else description
        sizes = {
            "words": len(known["words"]) + 1,
            "subwords": max(len(known["subwords"]), 1),
            "ngrams": 2 * len(known["words"]) + 64,
        }
        return {name: min(sizes[name], most) for name in names}

    def _lookup_of(self, source: str) -> str:
        if source != "ngrams" and "shared" in self.choices:
            return "hashed_words"
        return f"earlier_{source}" if source != "ngrams" and "reads" in self.choices else source

    def _has(self, choice: str) -> bool:
        return self._is_pair and bool(self.choices.get(choice))


def reads_table(spec: MemberSpec) -> bool:
    return spec["choices"].get("table", "none") != "none"


def word_networks(members: Sequence[Any]) -> list[WordNetwork]:
    return [member for member in members if isinstance(member, WordNetwork)]


def joint_outputs(members: Sequence[Any], tokens: Tokens) -> dict[WordNetwork, tf.Tensor]:
    """Returns the outputs of those members that are such networks, from one loop for all
    that read the same tokens.
    """
    outputs = dict[WordNetwork, tf.Tensor]()
    for reads_states in (False, True):
        if networks := [one for one in word_networks(members) if one.reads_states == reads_states]:
            words = networks[0].words(tokens, networks[0].lexicon.texts)
            pooled = zip(networks, _pooled_by(networks, words), strict=True)
            outputs |= {network: network.head(words, vectors) for network, vectors in pooled}
    return outputs


def _pooled_by(networks: Sequence[WordNetwork], words: Words) -> list[tf.Tensor]:
    """Returns each network's vectors of the texts, without dropout and with standard ops."""
    inputs = [network.inputs(words) for network in networks]
    cells = [network.both_ways(words, own) for network, own in zip(networks, inputs, strict=True)]
    vectors = []
    for network, states in zip(networks, joint_unroll(cells), strict=True):
        states = tf.gather(tf.reshape(states, [-1, network.units]), words.both_ways[1])
        vectors.append(network.pooled(words, tf.reshape(states, [-1, 2 * network.units])))
    return vectors
