"""Captioning of videos and photos."""
