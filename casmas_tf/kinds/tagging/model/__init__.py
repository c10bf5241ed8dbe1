"""The tagger in TensorFlow."""
