"""The Task interface, and a package for each kind of task."""
