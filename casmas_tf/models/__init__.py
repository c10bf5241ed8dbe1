"""The parts of every model: `Preprocessor`, `Member`, `Objective` and `Ensemble`."""
