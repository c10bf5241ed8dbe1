"""A model of texts for ONNX Runtime or LiteRT: its graph, its files and its client."""
