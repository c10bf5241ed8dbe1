"""Decoders that write a sequence word by word, for captions and for texts."""
