"""Turns videos and photos into the features of their frames."""
