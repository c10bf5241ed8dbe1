"""Turns text into token ids or frozen vectors. The kinds' preprocessors are built from this."""
