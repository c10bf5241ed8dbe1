"""The parts from which a captioner is built. docs/captions.md explains them."""
