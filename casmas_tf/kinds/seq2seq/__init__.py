"""Text to text: transliteration, normalisation, inflection and translation."""
