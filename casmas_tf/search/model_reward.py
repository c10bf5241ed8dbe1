"""The reward of a cell in a user's own Keras model."""

from typing import Any

import keras
import tensorflow as tf

from casmas_tf.cells.shared_spec import SharedSpec
from casmas_tf.errors import UserError


class ModelReward:
    """Scores cells by one of a compiled model's metrics, with the shared weights as they are.

    Args:
        model: A compiled model whose `DagRNN` layers were given `shared`.
        metric: A name from the model's logs, such as "loss" or "accuracy".
        mode: "min" if lower is better, and "max" if higher is. With "auto", Keras's metric says.
    """

    def __init__(
        self, model: keras.Model, shared: SharedSpec, metric: str = "loss", mode: str = "auto"
    ) -> None:
        if mode not in ("auto", "min", "max"):
            raise UserError(f"mode must be 'auto', 'min' or 'max', but is {mode!r}.")
        self.model, self.shared, self.mode = model, shared, mode
        self.metric = metric.removeprefix("val_")
        self._rewards = tf.function(self._score_all, reduce_retracing=True)

    def __call__(self, architectures: tf.Tensor, batch: Any) -> tf.Tensor:
        """Maps [cells, nodes, 4] to rewards [cells], all on one `batch` such as (x, y).

        Higher is better, so a metric to minimise is negated. The cell in use stays the same.
        """
        return self._rewards(architectures, tf.nest.map_structure(tf.convert_to_tensor, batch))

    def score_in(self, logs: dict[str, Any]) -> Any:
        """Returns the metric's value from the model's logs."""
        if self.metric not in logs:
            raise UserError(
                f"The model has no metric {self.metric!r}, but only {', '.join(logs)}. Add it in "
                "model.compile(metrics=...), or choose one of those."
            )
        return logs[self.metric]

    @property
    def higher_is_better(self) -> bool:
        """Keras builds a model's metrics when it is first scored, so ask only after that."""
        if self.mode != "auto" or self.metric.endswith("loss"):
            return self.mode == "max"
        groups = (getattr(one, "metrics", [one]) for one in self.model.metrics)
        metric = next((one for group in groups for one in group if one.name == self.metric), None)
        # Keras's own callbacks read this attribute too.
        if not (direction := getattr(metric, "_direction", None)):
            raise UserError(f"Is a higher {self.metric} better? Give mode='max' or mode='min'.")
        return direction == "up"

    def _score_all(self, architectures: tf.Tensor, batch: Any) -> tf.Tensor:
        def score(architecture: tf.Tensor) -> tf.Tensor:
            self.shared.use(architecture)
            self.model.reset_metrics()
            return tf.cast(tf.reduce_mean(self.score_in(self.model.test_step(batch))), tf.float32)

        before = self.shared.architecture
        scores = tf.map_fn(
            score, architectures, fn_output_signature=tf.TensorSpec([]), parallel_iterations=1
        )
        self.shared.use(before)
        self.model.reset_metrics()
        return scores if self.higher_is_better else -scores
