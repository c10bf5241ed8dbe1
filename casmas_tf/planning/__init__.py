"""From settings to a `Plan`: everything that is decided before training, without TensorFlow."""
