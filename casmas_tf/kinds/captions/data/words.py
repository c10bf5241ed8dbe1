"""A caption as words, the same for training and for scoring.

The rules are those of the Penn Treebank tokenizer as the COCO evaluation uses it, so that scores
can be set beside published ones. That tokenizer itself needs Java. The two differ only around
brackets and stray slashes.
"""

import re
import unicodedata

from casmas_tf.data.words import UNSPACED

_CLITIC = r"n't|'(?:s|re|ve|ll|d|m)"
_BEFORE_CLITIC = re.compile(rf"(?<=\w)(?=(?:{_CLITIC})\b)")
_TWO_WORDS = re.compile(r"\b(can(?=not\b)|gon(?=na\b)|wan(?=na\b)|got(?=ta\b))")
# Python's \w leaves out combining marks, such as the vowels of Indic scripts.
_MARKS = "".join(c for c in map(chr, range(0x300, 0x2000)) if unicodedata.category(c)[0] == "M")
_LETTERS = rf"(?:[^\W{UNSPACED}]|[{_MARKS}])+"
_WORD = re.compile(
    rf"(?:{_CLITIC})\b|[{UNSPACED}]|{_LETTERS}(?:(?:[-/'.]|(?<=\d)[,:](?=\d)){_LETTERS})*|[&%$#+=@]"
)


def caption_words(text: str) -> list[str]:
    """Lower-case words, without punctuation.

    >>> caption_words("The man's T-shirt doesn't cost $2.50!")
    ['the', 'man', "'s", 't-shirt', 'does', "n't", 'cost', '$', '2.50']
    """
    text = unicodedata.normalize("NFC", text).lower().replace("\u2019", "'")
    return _WORD.findall(_BEFORE_CLITIC.sub(" ", _TWO_WORDS.sub(r"\1 ", text)))


def spelling(word: str) -> str:
    """The word with the space that goes before it in a sentence, if one does.

    >>> "".join(map(spelling, caption_words("It isn't a dog's toy.")))
    " it isn't a dog's toy"
    """
    return word if re.fullmatch(rf"{_CLITIC}|[{UNSPACED}]", word) else f" {word}"
