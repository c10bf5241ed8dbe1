"""The captioner's neural network, its decoding and its export signatures."""
