"""The neural network for texts, its losses and its export signatures."""
