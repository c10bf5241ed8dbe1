"""Settings that say what model is built for a task."""

import os
from collections.abc import Sequence

from casmas_tf.settings.base import SHARE, Rule, Settings, Topic, at_least, flag, one_of
from casmas_tf.settings.data import DataSettings
from casmas_tf.settings.uses import Use

AUTO, LEARNED = "auto", "learned"

EMBEDDINGS_HELP = (
    "Texts, tagging and reading: the pretrained model to start from. auto downloads a small "
    "encoder that suits the texts' language, and learned downloads nothing. Or give "
    "hf://OWNER/NAME[@REVISION], a folder that holds such a model, a keras-hub preset, the run of "
    "a language model, elmo, a TF Hub address, or a GloVe or word2vec text file. For seq2seq, "
    "a T5 that the search also tries."
)


class TokenSettings(Settings):
    """How much of an example a model reads, and where its token vectors come from."""

    topic = Topic.INPUTS

    embeddings: str = flag(
        LEARNED,
        EMBEDDINGS_HELP,
        Rule("a name or a path", bool),
        use=[Use.KIND, Use.TOKEN_VECTORS],
    )
    tokenizer: int = flag(
        3,
        "The version of the word tokenizer. Version 2, of casmas 0.2.0, keeps canonically equal "
        "spellings apart, and learns fewer of a tagger's rules. Version 1, of casmas 0.1.0, also "
        "does not split Thai, Lao, Khmer or Burmese, and keeps full-width letters apart.",
        Rule("1, 2 or 3", lambda value: value in (1, 2, 3)),
        use=[Use.ALWAYS],
    )
    token_unit: str = flag(
        "words",
        "Language models: predict words or characters.",
        one_of("words", "characters"),
        use=[Use.KIND],
    )
    max_tokens: int = flag(
        50,
        "Labelled texts are cut after this many tokens. A language model backpropagates through so "
        "many. Passages are read in windows of so many, or of 200 if this flag is not changed.",
        at_least(1),
        use=[Use.KIND, Use.TOKEN_LIMIT],
    )
    max_frames: int = flag(
        12,
        "Captions: a longer clip is sampled evenly down to this many frames.",
        at_least(1),
        use=[Use.KIND],
    )
    max_words: int = flag(
        20,
        "The most words in a caption, or in a language model's continuation.",
        at_least(1),
        use=[Use.KIND],
    )

    @property
    def names_pretrained(self) -> bool:
        """Whether `--embeddings` names a model. `auto` does only once a plan has replaced it."""
        return self.embeddings not in (AUTO, LEARNED)

    def _check(self) -> None:
        super()._check()
        path = os.path.expanduser(self.embeddings)
        if self.names_pretrained and os.path.exists(path):
            object.__setattr__(self, "embeddings", os.path.abspath(path))  # To resume anywhere.


class NetworkSettings(Settings):
    """The sizes and the regularization of the network around the cell."""

    topic = Topic.MODEL

    units: int = flag(
        64, "The hidden size of the cell, in each direction.", at_least(1), use=[Use.NEW_NETWORK]
    )
    input_size: int = flag(
        0,
        "The size of the token or frame vectors that the cell reads. 0 uses --units.",
        at_least(0),
        use=[Use.NEW_NETWORK],
    )
    vocabulary_size: int = flag(
        30000,
        "The most words to learn embeddings for. Rarer words are unknown.",
        at_least(1),
        use=[Use.ALWAYS],
    )
    keep_rare_words: bool = flag(
        False,
        "Also learn words that occur in only one training row, such as a customer's name. Anyone "
        "who has the export can then read them.",
        use=[Use.ALWAYS],
    )
    class_weights: Sequence[str] = flag(
        (),
        "How much an example of each class counts in the loss: balanced, or a list such as "
        "spam:5,ham:1. A class that is not listed counts 1.",
        use=[Use.KIND, Use.CLASSES],
    )
    calibrate: bool = flag(
        True,
        "Fit a classifier's confidence to the validation split, and also the thresholds or the "
        "scale of the scores that suit the metric. A tagger gets the bar for spans that suits F1.",
        use=[Use.ALWAYS],
    )
    separate_encoders: bool = flag(
        False, "Give each text of a pair a separate encoder.", use=[Use.KIND, Use.OWN_ENCODER]
    )
    language_layers: int = flag(
        1, "Language models: the number of layers.", at_least(1), use=[Use.KIND]
    )
    both_directions: bool = flag(
        False,
        "Language models: also learn to predict the text backwards, which makes a better "
        "pretrained encoder and takes twice as long.",
        use=[Use.KIND],
    )
    dropout: float = flag(
        0.2,
        "Dropout on token and frame vectors, and before the head.",
        SHARE,
        use=[Use.NEW_NETWORK],
    )

    @property
    def input_width(self) -> int:
        return self.input_size or self.units


class CaptionSettings(Settings):
    """The vocabulary and the decoding of a captioner."""

    topic = Topic.CAPTIONS
    use = (Use.KIND,)

    word_size: int = flag(
        0, "The size of the caption's word embeddings. 0 uses the cell's input size.", at_least(0)
    )
    average_weights: bool = flag(
        True, "Score and keep the mean weights of an epoch, instead of its last weights."
    )
    min_word_count: int = flag(
        3, "A word that occurs less often than this in training is never written.", at_least(1)
    )
    self_critical: float = flag(
        0.0,
        "The weight of a second loss, which rewards sampled captions by their CIDEr. 0 turns it "
        "off.",
        at_least(0),
    )
    beam_size: int = flag(
        5,
        "The beam width of a lone network. 1 is greedy decoding. An ensemble decodes by consensus.",
        at_least(1),
    )
    length_penalty: float = flag(
        1.0,
        "A caption's log-probability is divided by its length to this power. Higher values give "
        "longer captions.",
        at_least(0),
    )


class ModelSettings(CaptionSettings, NetworkSettings, TokenSettings, DataSettings):
    """Everything that it takes to read a task and describe a model for it."""
