"""Reads, checks and splits labelled texts. Nothing here imports TensorFlow."""
