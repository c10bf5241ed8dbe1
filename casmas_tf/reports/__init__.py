"""Results for people to read: summaries, the HTML report, plots and TensorBoard."""
