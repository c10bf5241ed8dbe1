"""Tags each token of a sentence, as in named entities, slots or parts of speech."""
