import numpy as np
import pytest
import tensorflow as tf
from scipy import special

from casmas_tf.cells.reference.attention import BLOCKS, CausalAttention

SPAN, UNITS, HEADS = 3, 8, 4


def by_the_equations(weights, inputs, relative):
    """Reads one text, a token at a time."""

    def normal(name, values):
        centred = values - values.mean(-1, keepdims=True)
        return centred / np.sqrt(centred.var(-1, keepdims=True) + 1e-5) * weights[name]

    def sines(position):
        angles = position / 10_000 ** (np.arange(0, UNITS, 2) / UNITS)
        return np.stack([np.sin(angles), np.cos(angles)], 1).ravel()

    values = inputs @ weights["input"]
    if not relative:
        values += [sines(step % SPAN) for step in range(len(values))]
    for block in range(BLOCKS):
        own = {name.removeprefix(f"{block}/"): one for name, one in weights.items()}
        read = normal(f"{block}/first_scale", values)
        keys, contents = np.split(read @ own["key_value"], 2, axis=1)
        for step, query in enumerate(read @ own["query"]):
            seen = range(max(step - SPAN, 0) if relative else step // SPAN * SPAN, step + 1)
            products = (query + own.get("u", 0)) * keys[seen]
            if relative:
                products += (query + own["v"]) * (
                    [sines(step - at) for at in seen] @ own["distance"]
                )
            scores = products.reshape(len(seen), HEADS, -1).sum(-1) / np.sqrt(UNITS / HEADS)
            shares = np.repeat(special.softmax(scores, axis=0), UNITS // HEADS, axis=1)
            values[step] += (shares * contents[seen]).sum(0) @ own["attended"]
        hidden = normal(f"{block}/second_scale", values) @ own["hidden"] + own["hidden_bias"]
        values += np.maximum(hidden, 0) @ own["output"]
    return normal("last_scale", values)


@pytest.mark.parametrize("relative", [False, True])
def test_a_text_read_in_any_pieces_follows_the_equations(relative):
    layer = CausalAttention(input_size=5, units=UNITS, span=SPAN, relative=relative, seed=0)
    generator = np.random.default_rng(0)
    for variable in layer.variables.values():
        variable.assign(generator.normal(0, 0.5, variable.shape))
    weights = {name: variable.numpy() for name, variable in layer.variables.items()}
    texts = generator.normal(size=(2, 10, 5)).astype("float32")
    expected = np.array([by_the_equations(weights, text, relative) for text in texts])

    zeros, lengths = tf.zeros([2, layer.state_size]), [8, 4]
    outputs, state = layer.unroll(tf.constant(texts), tf.constant(lengths), zeros, None)
    real = tf.sequence_mask(lengths, 10)
    np.testing.assert_allclose(outputs[real], expected[real], atol=1e-4)
    more = np.array([text[at : at + 2] for text, at in zip(texts, lengths, strict=True)])
    outputs, _ = layer.unroll(tf.constant(more), tf.constant([2, 2]), state, None)
    np.testing.assert_allclose(outputs, [expected[0, 8:10], expected[1, 4:6]], atol=1e-4)
