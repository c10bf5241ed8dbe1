"""Tasks whose score of a cell is planted, so that the best cell is known."""

import tensorflow as tf

from casmas_tf import CellSpec, SearchSettings
from casmas_tf.cells.active_cell import ActiveCell
from casmas_tf.cells.architecture import to_architecture
from casmas_tf.metrics.metric import Metric
from casmas_tf.search.enas import Search


class PlantedTask:
    """Pays `worths[cell]` for each choice that agrees with `cell`. Each reward has its noise."""

    metric, adjacent_examples = Metric("score", "score"), 1

    def __init__(self, name, worths, noise=0.0, validation=640):
        self.name, self._noise, self._validation = name, noise, validation
        self._worths = [(to_architecture(CellSpec.parse(c))[:, :2], w) for c, w in worths.items()]
        self._active = ActiveCell(4)
        self.variables = {f"{name}/weight": tf.Variable([1.0])}
        self.batches_trained, self.cells_scored = tf.Variable(0), tf.Variable(0)

    def size(self, split):
        return self._validation

    def batch(self, split, indices):
        return indices

    def running(self, architecture):
        return self._active.running(architecture)

    def loss(self, batch, seed):
        self.batches_trained.assign_add(1)
        return tf.reduce_sum(self.variables[f"{self.name}/weight"] ** 2)

    def reward_fn(self, batch):
        return lambda: self._reward(batch, self._active.architecture)

    def _reward(self, batch, architecture):
        seed = tf.stack([batch[0], tf.cast(self.cells_scored.assign_add(1), tf.int64)])
        return self._score(architecture) + self._noise * tf.random.stateless_normal([], seed)

    def validation_score(self):
        return 100 * float(self._score(self._active.architecture))

    def _score(self, architecture):
        return sum(
            worth * tf.reduce_mean(tf.cast(architecture[:, :2] == choices, tf.float32))
            for choices, worth in self._worths
        )


def planted_search(tasks, reward=None, **changes):
    options = {"nodes": 4, "weight_steps": 1, "search_rounds": 10, "derive_samples": 5, **changes}
    settings = SearchSettings(tasks="unused", run_dir="unused", **options)
    search = Search(tasks, settings, **(reward or {}))
    search.loop.run([search.turns])
    return search


def best_cell(search):
    derivation = search.derivation()
    derivation.loop.run()
    return str(derivation.ranking()[0].cell)
