"""Learning task after task: the conditions, and the weights that outlive a step."""
