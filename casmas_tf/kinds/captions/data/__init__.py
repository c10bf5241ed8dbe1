"""Reads, checks and splits captioned clips. Nothing here imports TensorFlow."""
