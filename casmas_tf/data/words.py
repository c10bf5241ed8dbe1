"""Facts about words that several readers and tokenizers must agree on."""

UNSPACED = "\u3040-\u309f\u3400-\u9fff"
"""The ranges of Hiragana and Han, which are written without spaces. Each character is a word."""

OPENING, CLOSING = "[[", "]]"
"""The brackets that mark the words an example asks about, as in "the river [[bank]]"."""
