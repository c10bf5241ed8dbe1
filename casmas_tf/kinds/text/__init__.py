"""Classification and regression of single texts, pairs of texts and multiple choices."""
