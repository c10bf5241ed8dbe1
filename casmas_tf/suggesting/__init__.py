"""`casmas suggest`: which rows of a pile of texts to label next."""
