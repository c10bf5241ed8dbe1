"""The models of `--space=model` for texts: searched networks, and their weighted ensemble."""
