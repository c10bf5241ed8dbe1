"""One file for each command. A command takes its settings and returns its result."""
