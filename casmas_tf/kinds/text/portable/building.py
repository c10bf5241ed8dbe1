"""Builds a model of texts again from its SavedModel, and says what its client needs."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import regex
import tensorflow as tf

from casmas_tf.data import words
from casmas_tf.errors import UserError
from casmas_tf.export.models import ExportedModel
from casmas_tf.export.portable.contents import Contents, tokenizer_json
from casmas_tf.export.portable.sequences import pieces_json
from casmas_tf.kinds.text.description import TextDescription, further_columns
from casmas_tf.kinds.text.ensemble.network import WordNetwork
from casmas_tf.kinds.text.growing.head import FEATURES, WORDS, AddedHead
from casmas_tf.kinds.text.linear.blocks import ReadingPath
from casmas_tf.kinds.text.linear.member import LinearMember
from casmas_tf.kinds.text.linear.model import LinearPath
from casmas_tf.kinds.text.portable import client, graph
from casmas_tf.models.ensemble import Ensemble
from casmas_tf.models.member import Member

_FINAL_SIGMA = r"(?<=[\p{Lu}\p{Ll}])Σ(?![\p{Lu}\p{Ll}])"
_NO_FEATURES = {"keys": np.array([-1]), "idf": np.ones(1), "further_keys": np.zeros(0, np.int64)}


def text_contents(exported: ExportedModel, build_model: Callable[[], Ensemble]) -> Contents:
    """Implements `Portable.portable` for texts."""
    model = build_model()
    description, reader = model.description, model.preprocessor.reader
    members, arrays = _restored(exported, model)
    parts, earlier = graph.part_names(model), description.get("earlier_vocabulary")
    lists = {
        "subwords": description.get("subwords"),
        "table_subwords": description.get("table_subwords"),
        "earlier_words": earlier and ["", *earlier["words"]],
        "earlier_subwords": earlier and earlier["subwords"],
    }
    numeric, categorical = further_columns(description)
    settings = {
        "texts": description["texts"],
        "classes": description["classes"],
        "separator": model.objective.target.separator,
        "thresholds": model.objective.thresholds,
        "numeric_columns": numeric,
        "categorical_columns": categorical,
        "categories": [[one.lower() for one in own] for own in description.get("categories", [])],
        "marked": reader.marked,
        "read_tokens": reader.max_tokens,
        "max_tokens": description["max_tokens"],
        "unspaced": f"[{words.UNSPACED}]+",
        "rarest": float(arrays["idf"].max()) if arrays else 0.0,
        "composes": words.composes(description),
        "parts": parts,
        "buckets": FEATURES,
        "table_splitting": description.get("token_table", {}).get("splitting", {}),
        "lists": {name: own or [] for name, own in lists.items() if name in parts},
    }
    tokenizer = _tokenizer(description, description.get("words", []) if "words" in parts else [])
    graphs = {"model": graph.text_graph(model, members)}
    pieces = pieces_json(model.preprocessor.backbone) if model.frozen_weights else {}
    return Contents(graphs, client, settings, tokenizer, arrays, pieces)


def _tokenizer(description: TextDescription, known: list[str]) -> dict[str, Any]:
    version, (first, last) = description["tokenizer"], words.FULL_WIDTH
    wide = range(first, last + 1) if version > 1 else ()
    return tokenizer_json(
        known,
        replaced={
            **{regex.escape(chr(code)): chr(code + words.TO_ORDINARY_WIDTH) for code in wide},
            "\u2019": "'",
            _FINAL_SIGMA: "ς",  # The format's own rule for lower case looks at one letter only.
        },
        lower=True,
        spaces=words.SPACES[version],
        tokens=[words.own_tokens_pattern(version)],
        composes=version >= words.COMPOSING,
    )


def _restored(
    exported: ExportedModel, model: Ensemble
) -> tuple[dict[Member, graph.Part], dict[str, np.ndarray]]:
    """Returns the members with the export's weights, and the arrays of the linear features."""
    if model.is_lone:
        network = model.members[0].extract()
        exported.copy_weights_to(network.weights)
        return {network: functools.partial(graph.lone_outputs, network)}, {}
    ours, theirs = model.servable().weights, list(exported.loaded.weights)
    if len(ours) != len(theirs):
        raise exported.cannot_rebuild()
    stored = {id(variable): values.numpy() for variable, values in zip(ours, theirs, strict=True)}
    parts, arrays = dict[Member, graph.Part](), dict[str, np.ndarray]()
    for member in model.used:
        for variable in [*member.weights, *member.common_variables.values()]:
            if not isinstance(member, LinearMember):
                variable.assign(stored[id(variable)])
        if isinstance(member, WordNetwork):
            part = functools.partial(graph.network_outputs, member, member.encoder.extract())
        elif isinstance(member, LinearMember):
            flat, arrays = _flattened(member.path, [stored[id(v)] for v in member.weights])
            part = functools.partial(graph.linear_outputs, flat, model.description["texts"])
        elif isinstance(member, AddedHead):
            part = functools.partial(graph.added_outputs, member)
            arrays = arrays or (_NO_FEATURES if member.source == WORDS else {})
        elif member.frozen_depth is not None:
            part = functools.partial(graph.member_outputs, member)
        else:
            raise UserError(f"A model with the member {member.spec['cell']} cannot be converted.")
        parts[member] = part
    return parts, arrays


def _flattened(
    path: LinearPath | ReadingPath, weights: list[np.ndarray]
) -> tuple[list[tf.Variable], dict[str, np.ndarray]]:
    """Returns the weights of the whole sum. Its kernel has the root's rows, then the blocks'."""
    idf, kernel, figure_kernel, bias, keys, *others = weights
    root, further_keys = path if isinstance(path, LinearPath) else path.root, np.zeros(0, np.int64)
    if isinstance(path, ReadingPath):
        *merged, mix, own_figures, own_bias, emphasis = others
        mix = emphasis[0] * mix[: root.outputs]
        overlap = len(figure_kernel) - root.columns  # The root does not get this task's columns.
        own_figures[:overlap] += figure_kernel[:overlap] @ mix
        kernel, figure_kernel, bias = kernel @ mix, own_figures, bias @ mix + own_bias
        if merged:
            further_keys, kernel = merged[0], np.concatenate([kernel, merged[-1]])
    flat = [tf.Variable(values) for values in (kernel, figure_kernel, bias)]
    return flat, {"keys": keys, "idf": idf, "further_keys": further_keys}
