"""The parts from which a captioner is built. docs/kinds.md explains them."""
