"""What a reader takes from its training data."""

import collections
import statistics
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any, NotRequired

import regex

from casmas_tf.data.dataset import Description, common_fields
from casmas_tf.data.token_rules import Rules
from casmas_tf.data.words import shared_words
from casmas_tf.errors import UserError
from casmas_tf.kinds.reading.data.questions import Question
from casmas_tf.kinds.reading.data.splits import ReadingData
from casmas_tf.settings import ModelSettings

WINDOW, _SMALLEST_WINDOW = 200, 8
_ANSWER_TOKENS = (8, 64)
_MOST_SENTENCES, _QUESTION_WORDS, _COMPARED_WORDS = 100, 12, 100
_WORD = regex.compile(r"[\p{Han}\p{Hiragana}]|[^\W\p{Han}\p{Hiragana}]+|\S")


class ReadingDescription(Description):
    """A reader's words and limits.

    Attributes:
        form, columns: As in `ReadingData`.
        words: Those that occur with more than one passage, in lower case and with 0 for every
            digit. The most frequent comes first.
        question_words: The words that are far more common in questions than in passages.
        window: How many tokens of a passage are read at once, or how many sentences of a story.
        longest_answer: The most tokens of a span.
        may_abstain: Whether the answer can be that the passage has none.
        answers: A story's possible answers, the most frequent first.
        mean_tokens: How many tokens a network reads for one training question.
        encoder: The record of the frozen encoder that `--embeddings` named.
    """

    form: str
    columns: list[str]
    words: NotRequired[list[str]]
    question_words: list[str]
    window: int
    longest_answer: int
    may_abstain: bool
    answers: list[str]
    mean_tokens: float
    encoder: NotRequired[dict[str, Any]]


def rules_of(description: ReadingDescription) -> Rules:
    tokenizer = description["tokenizer"]
    return {"splits_hyphens": True, "splits_clitics": True, "tokenizer": tokenizer}


def plain_words(text: str) -> list[str]:
    """Splits nearly as a model does, but without TensorFlow."""
    return _WORD.findall(regex.sub(r"\p{N}", "0", unicodedata.normalize("NFC", text).lower()))


def first_answer(question: Question) -> str:
    return unicodedata.normalize("NFC", question.answers[0]) if question.answers else ""


def answer_list(data: ReadingData) -> list[str]:
    """Returns a story's possible answers, the most frequent first. Spans have no such list."""
    counts = collections.Counter(map(first_answer, data.splits["train"]))
    return [] if data.form == "spans" else sorted(counts, key=lambda text: (-counts[text], text))


def describe_reading(data: ReadingData, settings: ModelSettings) -> ReadingDescription:
    train, of_spans = data.splits["train"], data.form == "spans"
    passages = {text: plain_words(text) for text in dict.fromkeys(one.context for one in train)}
    questions = [plain_words(one.question) for one in train]
    counts = _text_counts([*passages.values(), *questions])
    words = sorted(counts, key=lambda word: (-counts[word], word))[: settings.vocabulary_size]
    asking, answers = _question_words(questions, list(passages.values())), answer_list(data)
    if not settings.keep_rare_words:  # A passage and all its questions count as one row.
        rows = {text: set(own) for text, own in passages.items()}
        for one, own in zip(train, questions, strict=True):
            rows[one.context].update(own)
        shared = shared_words(rows.values())
        words, asking = ([word for word in own if word in shared] for own in (words, asking))
        repeated = shared_words([first_answer(one)] for one in train)
        answers = [answer for answer in answers if answer in repeated]
    window = _window(settings)
    lengths = sorted(len(plain_words(first_answer(one))) for one in train)
    tokens = statistics.fmean(
        min(len(passages[one.context]), window if of_spans else 6 * _MOST_SENTENCES)
        for one in train
    )
    description: ReadingDescription = {
        **common_fields(data, settings),  # type: ignore[typeddict-item]
        "form": data.form,
        "columns": list(data.columns),
        "words": [word for word in words if counts[word] > 1] or ["?"],
        "question_words": asking,
        "window": window if of_spans else _MOST_SENTENCES,
        "longest_answer": sorted([*_ANSWER_TOKENS, lengths[len(lengths) * 97 // 100]])[1],
        "may_abstain": not all(one.answers for one in train),
        "answers": answers,
        "mean_tokens": round(tokens + statistics.fmean(map(len, questions)), 1),
    }
    if not settings.names_pretrained:
        return description
    if not of_spans:
        raise UserError("--embeddings works only where the answers are spans of the passages.")
    from casmas_tf.backbone.frozen_encoders import load_encoder

    encoder = load_encoder(settings.embeddings, settings.tokenizer)
    return {**description, "encoder": encoder.record, "requires": list(encoder.requires)}


def with_earlier_words(
    description: ReadingDescription, earlier: Iterable[ReadingDescription]
) -> ReadingDescription:
    """Takes the words of a larger task in the same language, whose weights expect their ranks."""
    common = set(description["words"][:_COMPARED_WORDS])
    related = [
        other
        for other in earlier
        if other["form"] == description["form"] == "spans"
        and other["task"] != description["task"]
        and 2 * len(common.intersection(other["words"])) > len(common)
    ]
    largest = max([description, *related], key=lambda one: len(one["words"]))
    # ReCoRD asks with "placeholder", which no task of plain questions has.
    own = [word for word in description["question_words"][:1] if word not in largest["words"]]
    asking = list(dict.fromkeys([*largest["question_words"], *own]))
    rare_words = description["rare_words"] or largest["rare_words"]
    return {
        **description,
        "words": largest["words"],
        "question_words": asking,
        "rare_words": rare_words,
    }


def _window(settings: ModelSettings) -> int:
    """The default of `--max_tokens` suits sentences, and is too short for a passage."""
    is_pinned = "max_tokens" in getattr(settings, "pinned", ())
    if settings.max_tokens == ModelSettings.max_tokens and not is_pinned:
        return WINDOW
    if settings.max_tokens < _SMALLEST_WINDOW:
        raise UserError(f"--max_tokens must be at least {_SMALLEST_WINDOW} to read passages.")
    return settings.max_tokens


def _text_counts(texts: Iterable[Sequence[str]]) -> collections.Counter[str]:
    return collections.Counter(word for text in texts for word in set(text))


def _question_words(
    questions: Sequence[Sequence[str]], passages: Sequence[Sequence[str]]
) -> list[str]:
    """Finds words such as "what" and "how" in any language."""
    asked, told = (collections.Counter(w for t in own for w in t) for own in (questions, passages))
    ratios = {
        word: count / asked.total() / ((told[word] + 1) / max(told.total(), 1))
        for word, count in asked.items()
        if word.isalpha() and count >= max(len(questions) / 100, 2)
    }
    found = [word for word, ratio in ratios.items() if ratio > 3]
    return sorted(found, key=lambda word: (-asked[word] * min(ratios[word], 10), word))[
        :_QUESTION_WORDS
    ]
