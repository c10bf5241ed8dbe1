"""Tasks of texts: pairs, single texts, choices and marked words, with classes or scores."""
