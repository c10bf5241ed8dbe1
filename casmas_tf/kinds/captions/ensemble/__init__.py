"""The ensemble that a model search finds for captions. docs/captions.md explains it."""
