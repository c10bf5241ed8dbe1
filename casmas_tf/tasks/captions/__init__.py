"""Video captioning."""
