"""The export of a language model. docs/serving.md describes its signatures."""

import functools

import tensorflow as tf

from casmas_tf.cells.encoders import on_padded
from casmas_tf.export.saved_models import Servable, signature
from casmas_tf.kinds.language.decoding import ReadStack, continued, read_texts
from casmas_tf.kinds.language.network import LanguageModel
from casmas_tf.kinds.language.preprocessor import END_ID, UNKNOWN_ID, TokenPreprocessor
from casmas_tf.kinds.language.stack import Stack

_STRINGS, _LENGTHS = tf.TensorSpec([None], tf.string), tf.TensorSpec([None], tf.int32)
_function = functools.partial(tf.function, autograph=False)


def language_servable(model: LanguageModel, preprocessor: TokenPreprocessor) -> Servable:
    """The model must have been extracted."""
    stacks = [_traced_once(stack, model.width) for stack in model.stacks]
    read = _function(
        lambda text: read_texts(preprocessor, model, stacks[0], text), input_signature=[_STRINGS]
    )

    @signature(text=_STRINGS)
    def answer(text: tf.Tensor) -> dict[str, tf.Tensor]:
        reading = read(text)
        mean = reading.scores["log_probability"] / tf.cast(reading.scores["tokens"], tf.float32)
        continuation = continued(model, stacks[0], reading)
        return {"perplexity": tf.exp(-mean), "continuation": continuation}

    signatures = {
        "serving_default": answer,
        "score": signature(text=_STRINGS)(lambda text: read(text).scores),
    }
    encoder = _encoder(model, preprocessor, stacks)
    weights = [*tf.nest.flatten(encoder.layer_weights), model.variables["token_bias"]]
    return Servable(signatures, weights, {"tokens": preprocessor.table, "encoder": encoder})


def _traced_once(stack: Stack, width: int) -> ReadStack:
    """Traces the stack once, so that the export holds one copy of its graph for all callers."""
    specs = [tf.TensorSpec([None, None, width]), _LENGTHS, tf.TensorSpec([None, stack.state_size])]
    return _function(stack.read, input_signature=specs)


def _encoder(
    model: LanguageModel, preprocessor: TokenPreprocessor, stacks: list[ReadStack]
) -> tf.Module:
    """Returns the model as a pretrained encoder, which `preprocessing.pretrained` reads.

    `split(texts)` gives ragged tokens, and `vectors(tokens)` the vectors of a flat list of them.
    `states(vectors, lengths)` gives [tokens, layers + 1, directions * width]. `layer_weights` lists
    each layer's variables, from the bottom up.
    """

    def vectors(tokens: tf.Tensor) -> tf.Tensor:
        ids, lower = (
            preprocessor.table.lookup(spelling)
            for spelling in (tokens, tf.strings.lower(tokens, "utf-8"))
        )
        return model.vectors(tf.where(ids == UNKNOWN_ID, lower, ids))

    def one_way(place: int, rows: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        start = tf.tile(model.vectors([[END_ID]]), [tf.size(lengths), 1, 1])
        state = tf.zeros([tf.size(lengths), model.stacks[place].state_size])
        reading = stacks[place](tf.concat([start, rows], axis=1), lengths + 1, state)
        return tf.stack([rows, *(layer[:, 1:] for layer in reading.layers)], axis=2)

    def all_ways(rows: tf.Tensor, lengths: tf.Tensor) -> tf.Tensor:
        reverse = functools.partial(tf.reverse_sequence, seq_lengths=lengths, seq_axis=1)
        backwards = [reverse(one_way(1, reverse(rows), lengths))] if stacks[1:] else []
        return tf.concat([one_way(0, rows, lengths), *backwards], axis=3)

    encoder = tf.Module()
    encoder.split = _function(preprocessor.tokens, input_signature=[_STRINGS])
    encoder.vectors = _function(vectors, input_signature=[_STRINGS])
    encoder.states = _function(
        lambda vectors, lengths: on_padded(all_ways, vectors, lengths, model.width),
        input_signature=[tf.TensorSpec([None, model.width]), _LENGTHS],
    )
    by_layer = zip(*(stack.weights for stack in model.stacks), strict=True)
    encoder.layer_weights = [[model.variables["token_vectors"]], *map(tf.nest.flatten, by_layer)]
    encoder.table = preprocessor.table
    return encoder
