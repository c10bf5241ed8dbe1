"""What is made of a finished run: zoo entries, serving folders and converted models."""
