"""Captioned clips: their annotations, their frame features and their splits."""
