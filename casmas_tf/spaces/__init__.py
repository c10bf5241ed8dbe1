"""What is searched and what was found, as plain data: `Choice`, `SearchSpace` and `ModelSpec`."""
