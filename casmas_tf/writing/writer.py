"""The half of a network that writes: a decoder that attends to an encoded sequence."""

import copy
import math
from collections.abc import Sequence

import tensorflow as tf

from casmas_tf.cells.axes import Axes, Role
from casmas_tf.cells.decoders import Decoder
from casmas_tf.cells.dropout import dropout, split_seed
from casmas_tf.cells.encoders import Encoder, padded
from casmas_tf.cells.products import multiply
from casmas_tf.seeds import derive_seed
from casmas_tf.spaces.model_spec import Choices
from casmas_tf.writing.attention import Attention, Encoded, Reader
from casmas_tf.writing.next_words import NextWords, previous_words, word_losses
from casmas_tf.writing.teacher_forcing import unroll_words


def new_weight(name: str, shape: list[int], seed: int, limit: float | None = None) -> tf.Variable:
    """Returns uniform values. Without a `limit`, a product with them keeps its input's variance."""
    limit = math.sqrt(3 / shape[0]) if limit is None else limit
    values = tf.random.stateless_uniform(shape, [derive_seed(seed, name), 0], -1, 1) * limit
    return tf.Variable(values, name=name)


class Writer:
    """Gives the probability of each next word. It does not know what the encoder has read.

    Args:
        decoder: It reads a word vector and a context, which is as wide as the encoder's input.
        words: The word or the mark of each id.
        choices: Those of the network, of which only "dropout" is required. With "word_query", the
            previous word has a say in where the decoder attends.

    Attributes:
        attends: Whether the decoder weighs the steps anew for each word, or takes their mean.
        variables, axes: The weights outside the decoder, and what their axes run over.
    """

    def __init__(
        self, encoder: Encoder, decoder: Decoder, words: Sequence[str], choices: Choices, seed: int
    ) -> None:
        self.decoder, self.words, self._dropout = decoder, words, float(choices["dropout"])
        self.attends, self._is_tied = choices.get("attention", True), choices.get("tied", False)
        self._smoothing = float(choices.get("label_smoothing", 0))
        size, units, both = encoder.input_size, decoder.cell.output_size, encoder.output_size
        word_size, fixed = decoder.input_size - size, Role.FIXED
        self.variables, self.axes = dict[str, tf.Variable](), dict[str, Axes]()

        def add(name: str, shape: list[int], axes: Axes, limit: float | None = None) -> tf.Variable:
            self.variables[name], self.axes[name] = new_weight(name, shape, seed, limit), axes
            return self.variables[name]

        self.key_kernel = add("key_kernel", [both, size], (Role.READS, fixed))
        self.key_bias = add("key_bias", [size], (fixed,), 0)
        self.value_kernel = add("value_kernel", [both, size], (Role.READS, fixed))
        self.query_kernel = add("query_kernel", [units, size], (Role.READS, fixed))
        self.attention_vector = add("attention_vector", [size], (fixed,))
        self.word_vectors = add("caption_vectors", [len(words), word_size], (words, fixed), 0.2)
        self.output_kernel = add("output_kernel", [units, word_size], (Role.READS, fixed))
        self.context_kernel = add("context_kernel", [size, word_size], (fixed, fixed))
        if not self._is_tied:
            self.word_kernel = add("word_kernel", [word_size, len(words)], (fixed, words))
        self.word_bias = add("word_bias", [len(words)], (words,), 0)
        if choices.get("word_query"):
            add("word_query_kernel", [word_size, size], (fixed, fixed))

    def encoded(
        self,
        outputs: tf.Tensor,
        lengths: tf.Tensor,
        steps: tf.Tensor | int,
        added: tf.Tensor | None = None,
    ) -> Encoded:
        """Prepares the encoder's outputs for attention, padded to so many `steps`.

        Args:
            added: What to add to the values, such as the encoder's inputs.
        """
        keys = multiply(outputs, self.key_kernel) + self.key_bias
        values = multiply(outputs, self.value_kernel)
        values = values if added is None else values + added
        real = tf.sequence_mask(lengths, steps)
        return Encoded(padded(keys, lengths, steps), padded(values, lengths, steps), real)

    def reader(self, seed: tf.Tensor | None = None) -> Reader:
        vector = self.attention_vector if self.attends else 0 * self.attention_vector
        weights = map(tf.convert_to_tensor, (self.query_kernel, vector))
        word_kernel = self.variables.get("word_query_kernel")
        word_kernel = None if word_kernel is None else tf.convert_to_tensor(word_kernel)
        return Reader(self.decoder.stepper(seed), Attention(*weights), word_kernel)

    def next_words(self, encoded: Encoded, each: int = 1) -> NextWords:
        """Begins to write `each` rows for every encoded sequence."""
        reader, rows = self.reader(), each * tf.shape(encoded.real)[0]
        writer = self.for_loop()

        def step(words: tf.Tensor, state: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
            read = reader(encoded, tf.gather(writer.word_vectors, words), state)
            return writer.logits(read.output, read.context), read.weights, read.state

        return NextWords(step, tf.zeros([rows, reader.cell.state_size]), len(self.words))

    def for_loop(self) -> "Writer":
        """A variable that is also gathered from is copied whenever it is read whole."""
        writer = copy.copy(self)
        writer.word_vectors = tf.convert_to_tensor(self.word_vectors)
        return writer

    def logits(
        self, outputs: tf.Tensor, contexts: tf.Tensor, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        hidden = multiply(outputs, self.output_kernel) + multiply(contexts, self.context_kernel)
        hidden = dropout(tf.tanh(hidden), self._dropout, seed)
        if self._is_tied:
            products = tf.matmul(hidden, self.word_vectors, transpose_b=True)
            return tf.nn.bias_add(products, self.word_bias)
        return tf.nn.bias_add(multiply(hidden, self.word_kernel), self.word_bias)

    def losses(
        self, encoded: Encoded, words: tf.Tensor, lengths: tf.Tensor, seed: tf.Tensor | None = None
    ) -> tf.Tensor:
        """Each row's negative log-probability. `words`, [rows, steps], include `END`."""
        seeds = split_seed(seed, 2)
        previous = tf.transpose(previous_words(words))
        vectors = dropout(tf.gather(self.word_vectors, previous), self._dropout, seeds[0])
        reader = self.reader(None if seed is None else tf.random.fold_in(seed, 2))
        read = unroll_words(reader, encoded, vectors, lengths)
        places = tf.where(tf.sequence_mask(lengths, tf.shape(words)[1]))
        outputs, contexts = (tf.gather_nd(values, places[:, ::-1]) for values in read)
        logits = self.logits(outputs, contexts, seeds[1])
        return word_losses(logits, words, places, 0.0 if seed is None else self._smoothing)

    def extract(self) -> "Writer":
        """Returns an equal writer whose decoder holds only the active cell's weights."""
        plain = copy.copy(self)
        plain.decoder = self.decoder.extract()
        return plain
