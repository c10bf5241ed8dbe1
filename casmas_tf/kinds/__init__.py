"""The `Kind` interface, its registry, and one package for each kind of task."""
