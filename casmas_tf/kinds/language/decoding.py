"""Scores and continues raw text."""

from collections.abc import Callable
from typing import Any, NamedTuple

import tensorflow as tf

from casmas_tf.kinds.language.network import LanguageModel
from casmas_tf.kinds.language.preprocessor import END_ID, UNKNOWN_ID, TokenPreprocessor
from casmas_tf.kinds.language.stack import StackOutputs

ReadStack = Callable[[tf.Tensor, tf.Tensor, tf.Tensor], StackOutputs]
"""`Stack.read`, as a function of the vectors, the lengths and the state."""


class Read(NamedTuple):
    """The `scores` of each text, and the model's `output` and `state` after its last token."""

    scores: dict[str, tf.Tensor]
    output: tf.Tensor
    state: tf.Tensor


def read_texts(
    preprocessor: TokenPreprocessor, model: LanguageModel, stack: ReadStack, texts: tf.Tensor
) -> Read:
    """Reads each text as if it began a line, and ended one."""
    tokens = preprocessor.tokens(texts)
    lengths = tf.cast(tokens.row_lengths(), tf.int32)
    ids = tokens.with_values(preprocessor.table.lookup(tokens.values)).to_tensor(END_ID)
    ids = tf.pad(ids, [[0, 0], [1, 1]], constant_values=END_ID)
    first = tf.zeros([tf.size(texts), model.stacks[0].state_size])
    reading = stack(model.vectors(ids[:, :-1]), lengths + 1, first)
    outputs = reading.layers[-1]
    places = tf.where(tf.sequence_mask(lengths + 1, tf.shape(outputs)[1]))
    targets = tf.gather_nd(ids[:, 1:], places)

    def sums(values: tf.Tensor) -> tf.Tensor:
        return tf.math.unsorted_segment_sum(values, places[:, 0], tf.size(texts))

    scores = {
        "log_probability": sums(model.log_probabilities(tf.gather_nd(outputs, places), targets)),
        "unigram_log_probability": sums(tf.gather(model.log_frequencies, targets)),
        "tokens": lengths + 1,
        "unknown_tokens": sums(tf.cast(targets == UNKNOWN_ID, tf.int32)),
    }
    return Read(scores, tf.gather(outputs, lengths, batch_dims=1), reading.state)


def continued(model: LanguageModel, stack: ReadStack, read: Read) -> tf.Tensor:
    """Takes the likeliest known token at each step, until the line ends."""
    size = model.description["vocabulary_size"]
    never = tf.one_hot(UNKNOWN_ID, size, tf.float32.min)
    at_first = tf.one_hot(END_ID, size, tf.float32.min)

    def write(output: tf.Tensor, state: tf.Tensor, ids: tf.Tensor, ended: tf.Tensor) -> Any:
        logits = model.logits(output) + tf.where(tf.shape(ids)[1] == 0, at_first, 0.0) + never
        chosen = tf.where(ended, END_ID, tf.argmax(logits, axis=1, output_type=tf.int32))
        reading = stack(model.vectors(chosen[:, None]), tf.ones_like(chosen), state)
        ids = tf.concat([ids, chosen[:, None]], axis=1)
        return reading.layers[-1][:, 0], reading.state, ids, chosen == END_ID

    rows = tf.shape(read.output)[0]
    start = read.output, read.state, tf.zeros([rows, 0], tf.int32), tf.zeros([rows], tf.bool)
    shapes = read.output.shape, read.state.shape, tf.TensorShape([None, None]), start[3].shape
    _, _, ids, _ = tf.while_loop(
        lambda *carried: ~tf.reduce_all(carried[3]),
        write,
        start,
        shape_invariants=shapes,
        maximum_iterations=model.description["longest_continuation"],
    )
    tokens = tf.gather(["", *model.description["tokens"][1:]], ids)
    if model.description["unit"] == "characters":
        return tf.strings.reduce_join(tokens, axis=1)
    texts = tf.strings.strip(tf.strings.reduce_join(tokens, axis=1, separator=" "))
    if model.description["splits_punctuation"]:
        return tf.strings.regex_replace(texts, " ([.,;:!?)\u201d])|([(\u201c]) ", r"\1\2")
    return texts
