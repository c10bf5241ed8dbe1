"""Files to plain examples, with every check of input. Imports no TensorFlow."""
