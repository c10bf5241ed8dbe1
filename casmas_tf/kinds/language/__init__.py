"""Models plain text, word by word or character by character."""
