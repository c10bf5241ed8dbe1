"""The one training loop, its optimizer and its general callbacks."""
