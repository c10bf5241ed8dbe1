"""A pretrained model's tokenizer, built from its `tokenizer.json` in TensorFlow's core ops."""
