"""Each command as a function: the only code that puts the other packages together."""
