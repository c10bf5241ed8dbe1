"""Reads tagged sentences."""
