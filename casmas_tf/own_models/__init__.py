"""Searches a cell for a user's own Keras model."""
