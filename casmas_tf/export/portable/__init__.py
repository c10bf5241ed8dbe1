"""Models for ONNX Runtime and LiteRT: what all kinds have in common."""
