"""Flags to settings, and what is printed."""
