"""The stages of `--space=model`: trials within a budget, and then an ensemble of the best."""
