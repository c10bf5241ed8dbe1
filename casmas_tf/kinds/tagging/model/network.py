"""A tagger's recurrent network."""

import math
from typing import cast

import tensorflow as tf

from casmas_tf.cells.axes import Role
from casmas_tf.cells.dropout import dropout, split_seed
from casmas_tf.cells.encoders import Deferred
from casmas_tf.cells.fine_tuning import TunedEncoder, TunedVectors
from casmas_tf.cells.inputs import MixedLayers
from casmas_tf.cells.products import multiply
from casmas_tf.cells.space import cell_seconds, input_width
from casmas_tf.cells.variables import uniform_variable
from casmas_tf.kinds.tagging import space
from casmas_tf.kinds.tagging.model.encoded import EncodedWords, read_depth
from casmas_tf.kinds.tagging.model.scorer import TagScorer
from casmas_tf.models.member import Context, Network
from casmas_tf.models.task import Task
from casmas_tf.preprocessing.pretrained.by_word import word_means
from casmas_tf.preprocessing.word_forms import Words, hashed
from casmas_tf.spaces.model_spec import MemberSpec, with_choices

_VECTOR_LIMIT, SHAPE_ROWS, _FEWEST_VECTORS = 0.15, 256, 64
_CHARACTER_ROWS, _CHARACTER_WIDTH, READ_CHARACTERS = 512, 24, 20


class TaggingNetwork(TagScorer, Network):
    """Word vectors, a bidirectional encoder and a linear head. `space.py` explains the choices."""

    def __init__(self, spec: MemberSpec, context: Context, seed: int) -> None:
        super().__init__(spec, context, seed)
        description, choices = self.description, {**space.USUAL, **self.choices}
        self._choices, self._vocabulary = choices, context.preprocessor.vocabulary
        self.encoder = self.new_encoder(input_width(choices))
        width, tags, words = self.encoder.input_size, len(description["tags"]), description["words"]
        most, characters = int(choices.get("vectors", len(words))), str(choices["characters"])
        tables = {"word_vectors": [min(len(words), most) + 1, width]}
        if "affixes" in characters:
            tables["affix_vectors"] = [min(len(words) // 2 + 512, most), width]
        if choices["case"]:
            tables["shape_vectors"] = [SHAPE_ROWS, width]
        kernels = {"head_kernel": [self._head_inputs, tags]}
        if "cnn" in characters:
            kernels["character_kernel"] = [3 * _CHARACTER_WIDTH, width]
        self.variables = {
            **{n: uniform_variable(n, shape, _VECTOR_LIMIT, seed) for n, shape in tables.items()},
            **{n: uniform_variable(n, s, math.sqrt(3 / s[0]), seed) for n, s in kernels.items()},
            "head_bias": tf.Variable(tf.zeros([tags])),
        }
        if "cnn" in characters:
            name, shape = "character_vectors", [_CHARACTER_ROWS, _CHARACTER_WIDTH]
            self.variables[name] = uniform_variable(name, shape, 0.5, seed)
        frozen = description.get("encoder")
        if choices.get("tokens") == space.STATES:
            backbone = context.preprocessor.backbone
            self.frozen_depth, self.reads_states = read_depth(backbone), True
            frozen = {"layers": 1, "width": backbone.architecture["width"]}
        if frozen:
            self._mix = MixedLayers(frozen["layers"], frozen["width"], width, seed)
            self.variables |= self._mix.variables
        if choices["crf"]:
            self.variables["transitions"] = tf.Variable(tf.zeros([tags + 1, tags + 1]))
        names, affixes = description["tags"], tables.get("affix_vectors", [0])[0]
        self.axes = {
            "word_vectors": (["", *words], Role.FIXED),
            # Two tables hash the affixes alike only if they are equally large.
            "affix_vectors": ([f"{row} of {affixes}" for row in range(affixes)], Role.FIXED),
            "head_kernel": (Role.READS, names),
            "head_bias": (names,),
            "transitions": ([*names, ""], [*names, ""]),
        }

    def start(self, task: Task) -> None:
        if self.reads_states and len(task.members) == 1:  # It is about to be trained.
            task.examples["train"].encode(range(task.size("train")))

    def scores(self, words: Words, seed: tf.Tensor | None) -> Deferred:
        seeds = split_seed(seed, 3)
        rate = float(self._choices["dropout"])
        vectors = tf.gather(self.variables["word_vectors"], self._rows(words, seeds[0]))
        if spellings := self._spellings(words):
            vectors += tf.gather_nd(tf.add_n(spellings), words.places[:, None])
        vectors = dropout(vectors, rate, seeds[1])
        frozen = cast(EncodedWords, words).frozen[:, None] if self.reads_states else words.states
        if frozen is not None:
            states = words.by_sentence(frozen)
            vectors += self._mix(states, states.nrows(), rate, seed)
        encode = self._encode(words, vectors, seed)

        def scores() -> tf.Tensor:
            products = multiply(dropout(encode(), rate, seeds[2]), self.variables["head_kernel"])
            return products + self.variables["head_bias"]

        return scores

    @classmethod
    def seconds_an_example(cls, task: Task, spec: MemberSpec) -> float:
        tags, cell = len(task.description["tags"]), cell_seconds(spec)
        return task.description["mean_tokens"] * (16e-6 + 0.1e-6 * tags + 0.2e-9 * tags**2 + cell)

    @classmethod
    def within(cls, task: Task, spec: MemberSpec, max_weights: int) -> MemberSpec | None:
        if super().within(task, spec, max_weights):
            return spec
        smallest = task.with_members([with_choices(spec, vectors=_FEWEST_VECTORS)])
        room = max_weights - smallest.weight_count
        # Each further row may go to the words and to the affixes.
        more = room // (2 * input_width(spec["choices"]))
        return with_choices(spec, vectors=_FEWEST_VECTORS + more) if room >= 0 else None

    @property
    def _head_inputs(self) -> int:
        return self.encoder.output_size

    def _encode(self, words: Words, vectors: tf.Tensor, seed: tf.Tensor | None) -> Deferred:
        return self.encoder.bind(vectors, words.lengths, seed)

    def _rows(self, words: Words, seed: tf.Tensor | None) -> tf.Tensor:
        """Row 0 is for unknown words. It learns from rare words, and through word dropout."""
        rows = tf.gather(self._vocabulary.lookup(words.plain), words.places)
        is_known = rows < self.variables["word_vectors"].shape[0]
        if seed is not None:
            rate = float(self._choices["word_dropout"])
            is_known &= tf.random.stateless_uniform(tf.shape(rows), seed) >= rate
        return tf.where(is_known, rows, 0)

    def _spellings(self, words: Words) -> list[tf.Tensor]:
        """Returns the vectors, [distinct, width], that follow from each word's characters."""

        def vectors_of(name: str, keys: tf.Tensor) -> tf.Tensor:
            return tf.gather(self.variables[name], keys % self.variables[name].shape[0])

        found = []
        if "shape_vectors" in self.variables:
            found.append(vectors_of("shape_vectors", hashed(words.shapes)))
        if "affix_vectors" in self.variables:
            found.append(tf.reduce_sum(vectors_of("affix_vectors", words.affixes()), axis=1) / 3)
        if "character_kernel" in self.variables:
            read = tf.strings.substr(words.distinct, 0, READ_CHARACTERS, "UTF8_CHAR")
            codes = tf.strings.unicode_decode(read + " ", "UTF-8")  # A space divides the words.
            own = vectors_of("character_vectors", codes.values)
            is_inner = tf.cast(codes.values != ord(" "), tf.float32)[:, None]
            windows = tf.concat([tf.roll(own, 1, 0), own, is_inner * tf.roll(own, -1, 0)], axis=1)
            filtered = multiply(windows, self.variables["character_kernel"])
            count = tf.size(words.distinct)
            found.append(tf.math.unsorted_segment_max(filtered, codes.value_rowids(), count) / 2)
        return found


class TunedNetwork(TaggingNetwork):
    """The head reads a pretrained language model's outputs, and beside them the word's vector."""

    encoder: TunedEncoder

    @property
    def _head_inputs(self) -> int:
        return self.encoder.output_size + self.encoder.input_size

    def _encode(self, words: Words, vectors: tf.Tensor, seed: tf.Tensor | None) -> Deferred:
        def states_of(tokens: tf.RaggedTensor) -> tf.Tensor:
            read = TunedVectors(self.encoder)(tokens, 1, float(self._choices["dropout"]), seed)
            return self.encoder(read, tf.cast(tokens.row_lengths(), tf.int32))

        states = word_means(words.by_sentence(words.tokens), self.encoder.model, states_of)
        return lambda: tf.concat([states, vectors], axis=1)
