"""A tagger as a function of the numbers that `client.py` makes of one sentence."""

from collections.abc import Callable, Mapping

import tensorflow as tf

from casmas_tf.backbone.words import MOST_PIECES, overlap_of
from casmas_tf.data import token_rules
from casmas_tf.data.words import composes
from casmas_tf.export.models import ExportedModel
from casmas_tf.export.portable.contents import Contents, Graph, tokenizer_json
from casmas_tf.export.portable.recurrences import encoded, scanned
from casmas_tf.export.portable.sequences import pieces_json
from casmas_tf.kinds.tagging.description import TaggingDescription
from casmas_tf.kinds.tagging.model.linear import LinearChain
from casmas_tf.kinds.tagging.model.network import READ_CHARACTERS, TaggingNetwork
from casmas_tf.kinds.tagging.model.scorer import TagScorer
from casmas_tf.kinds.tagging.model.signatures import allowed_moves, span_bonuses
from casmas_tf.kinds.tagging.portable import client
from casmas_tf.kinds.tagging.portable.encoded import ENCODER_INPUTS, GivenWords
from casmas_tf.models.ensemble import Ensemble
from casmas_tf.models.member import Member
from casmas_tf.preprocessing.word_forms import SHAPES

Given = Mapping[str, tf.Tensor]
_INPUTS = {"words": [None], "shapes": [None], "affixes": [None, 7]}
_INPUTS |= {"characters": [None, READ_CHARACTERS + 1], "features": [None, None]}


def tagger_contents(exported: ExportedModel, build_model: Callable[[], Ensemble]) -> Contents:
    """Implements `Portable.portable` for tagging."""
    model = build_model()
    description, members = model.description, [member.extract() for member in model.used]
    backbone = model.preprocessor.backbone if model.frozen_weights else None
    own = [variable for member in members for variable in member.weights]
    exported.copy_weights_to([*own, *model.frozen_weights])

    def answer(given: Given) -> dict[str, tf.Tensor]:
        words = GivenWords(model.preprocessor.backbone, given)
        outputs = tf.add_n([one.weight * _log_probabilities(one, given, words) for one in members])
        tags = _best_tags(outputs, description)
        chosen = tf.nn.softmax(outputs) * tf.one_hot(tags, outputs.shape[1])
        return {"tags": tags, "confidences": tf.reduce_sum(chosen, axis=1)}

    specs = {name: tf.TensorSpec(shape, tf.int32) for name, shape in _INPUTS.items()}
    settings = {"tags": description["tags"], "has_spans": description["has_spans"]}
    settings |= {
        "multiwords": description.get("multiwords", {}),
        "composes": composes(description),
    }
    if backbone:
        specs |= ENCODER_INPUTS
        room = backbone.max_tokens - len(backbone.opening) - len(backbone.tokenizer.after)
        settings["windows"] = {"room": room, "overlap": overlap_of(room), "pieces": MOST_PIECES}
    linear = [member for member in members if isinstance(member, LinearChain)]
    return Contents(
        {"model": Graph(answer, specs)},
        client,
        settings | {"shapes": SHAPES, "characters": READ_CHARACTERS},
        tokenizer_json(
            description["words"],
            replaced={},
            lower=False,
            spaces=token_rules.SPACE,
            tokens=token_rules.portable_patterns(description),
        ),
        {"keys": linear[0].variables["keys"].numpy()} if linear else {},
        pieces_json(backbone) if backbone else {},
    )


def _log_probabilities(member: TagScorer, given: Given, words: GivenWords) -> tf.Tensor:
    if isinstance(member, TaggingNetwork):
        scores = _network(member, given, words.frozen if member.reads_states else None)
    elif isinstance(member, LinearChain):
        scores = _linear(member, given)
    else:
        scores = member.scores(words, None)()
    if "transitions" not in member.variables:
        return tf.nn.log_softmax(scores)
    count, factors = scores.shape[1], tf.exp(member.variables["transitions"])
    rows, moves = tf.nn.softmax(scores), factors[:count, :count]

    def log_messages(rows: tf.Tensor, moves: tf.Tensor, first: tf.Tensor) -> tf.Tensor:
        """See `crf.log_marginals`."""

        def step(own: tf.Tensor, message: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
            reached = message * own
            return message[0], reached / tf.reduce_sum(reached) @ moves

        return tf.math.log(scanned(step, rows, first[None], tf.TensorSpec([count])))

    before = log_messages(rows, moves, factors[count, :count])
    after = log_messages(tf.reverse(rows, [0]), tf.transpose(moves), factors[:count, count])
    return tf.nn.log_softmax(before + scores + tf.reverse(after, [0]))


def _linear(member: Member, given: Given) -> tf.Tensor:
    rows, weights = given["features"], member.variables
    vectors = tf.gather(weights["feature_vectors"], tf.maximum(rows, 0))
    sums = tf.reduce_sum(vectors * tf.expand_dims(tf.cast(rows >= 0, tf.float32), 2), axis=1)
    return sums @ weights["projection"] + weights["bias"]


def _network(network: TaggingNetwork, given: Given, frozen: tf.Tensor | None) -> tf.Tensor:
    weights, words = network.variables, given["words"]

    def vectors_of(name: str, keys: tf.Tensor) -> tf.Tensor:
        return tf.gather(weights[name], tf.maximum(keys, 0) % weights[name].shape[0])

    is_known = tf.cast(words < weights["word_vectors"].shape[0], tf.int32)
    vectors = vectors_of("word_vectors", words * is_known)
    if "shape_vectors" in weights:
        vectors += vectors_of("shape_vectors", given["shapes"])
    if "affix_vectors" in weights:
        vectors += tf.reduce_sum(vectors_of("affix_vectors", given["affixes"]), axis=1) / 3
    if "character_kernel" in weights:
        codes = given["characters"]
        spaced = tf.pad(codes, [[0, 0], [1, 1]], constant_values=ord(" "))
        own = vectors_of("character_vectors", spaced)
        is_inner = tf.expand_dims(tf.cast(tf.not_equal(codes, ord(" ")), tf.float32), 2)
        windows = tf.concat([own[:, :-2], own[:, 1:-1], is_inner * own[:, 2:]], axis=2)
        padding = 1e9 * tf.expand_dims(tf.cast(codes < 0, tf.float32), 2)
        vectors += tf.reduce_max(windows @ weights["character_kernel"] - padding, axis=1) / 2
    if frozen is not None:  # The mix has only this one layer.
        vectors += weights["layer_scale"] * (frozen @ weights["projection"])
    states = encoded(network.encoder, vectors[None], tf.shape(words))[0]
    return states @ weights["head_kernel"] + weights["head_bias"]


def _best_tags(outputs: tf.Tensor, description: TaggingDescription) -> tf.Tensor:
    """See `signatures.best_tags`."""
    if not description["has_spans"]:
        return tf.argmax(outputs, axis=1, output_type=tf.int32)
    count, allowed = outputs.shape[1], allowed_moves(description)
    moves, outputs = tf.constant(allowed[:count, :count]), outputs + span_bonuses(description)

    def ahead(own: tf.Tensor, arriving: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        best = arriving + own
        return best, tf.reduce_max(best[:, None] + moves, axis=0)

    def back(best: tf.Tensor, onward: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        tag = tf.argmax(best + onward, output_type=tf.int32)
        # Not a gather, because --int8 rounds gathered tables, and the zeros must stay exact.
        return tag[None], tf.reduce_sum(moves * tf.one_hot(tag, count), axis=1)

    bests = scanned(ahead, outputs, tf.constant(allowed[count, :count]), tf.TensorSpec([count]))
    tags = scanned(back, tf.reverse(bests, [0]), tf.zeros([count]), tf.TensorSpec([1], tf.int32))
    return tf.reverse(tags[:, 0], [0])
