"""ENAS written out by hand, as a start for a search of your own. It takes a few seconds.

python examples/controller_loop.py
"""

import keras
import numpy as np
import tensorflow as tf

import casmas_tf

NODES, CELLS = 2, 8


def main(rounds: int = 30) -> tuple[float, float]:
    """Returns the mean reward of the controller's cells at the end, and that of random cells."""
    keras.utils.set_random_seed(0)
    inputs = np.random.normal(size=(2, 256, 5, 1)).astype("float32")
    train, validation = ((own, np.abs(own).max(axis=1)) for own in inputs)

    space, shared = casmas_tf.cell_space(NODES), casmas_tf.SharedSpec(NODES)
    model = keras.Sequential(
        [keras.Input((5, 1)), casmas_tf.DagRNN(8, shared), keras.layers.Dense(1)]
    )
    model.compile(keras.optimizers.Adam(0.02), "mse")
    controller, optimizer = casmas_tf.Controller(space), keras.optimizers.Adam(0.01)
    reward = casmas_tf.ModelReward(model, shared, "loss")

    def rewards_of(picks: tf.Tensor) -> tf.Tensor:
        return reward(casmas_tf.architectures_of(space, picks), validation)

    for number in range(rounds):
        # The shared weights learn, with another cell for each batch.
        for picks in controller(tf.constant([0, number]), count=4).picks.numpy():
            shared.use(casmas_tf.cell_at(space, picks))
            model.train_on_batch(*train)
        # The controller learns by REINFORCE.
        with tf.GradientTape() as tape:
            sample = controller(tf.constant([1, number]), count=CELLS)
            with tape.stop_recording():
                rewards = rewards_of(sample.picks)
            loss = -tf.reduce_mean((rewards - tf.reduce_mean(rewards)) * sample.log_probability)
        optimizer.apply(tape.gradient(loss, controller.weights), controller.weights)

    untrained = casmas_tf.Controller(space)(tf.constant([2, 0]), count=CELLS)
    learned, uniform = (float(np.mean(own)) for own in (rewards, rewards_of(untrained.picks)))
    print(casmas_tf.cell_at(space, sample.picks.numpy()[np.argmax(rewards)]).tree())
    print(f"Mean reward: {learned:.3f}. With random cells: {uniform:.3f}.")
    return learned, uniform


if __name__ == "__main__":
    main()
