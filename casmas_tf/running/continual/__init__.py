"""The steps of a continual run, from its plan to its result."""
