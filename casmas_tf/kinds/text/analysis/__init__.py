"""Finds out what a trained text model has learned, for `explain` and `probe`."""
