"""Frozen encoders of text, and the cache of their states."""
