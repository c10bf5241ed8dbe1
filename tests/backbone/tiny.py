"""A made-up sentence encoder with random weights, in the layout of sentence-transformers."""

import json
import string

import numpy as np
from safetensors.numpy import save_file

WIDTH, LAYERS, HEADS, UNITS, MAX_TOKENS = 16, 2, 4, 24, 40
WORDS = "the small old very brown quiet happy next door dog cat cafe owl barks purrs hoots".split()  # noqa: SIM905
LETTERS = string.ascii_lowercase + string.digits
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *WORDS, *LETTERS, *".,?!-:"]
PIECES += [f"##{letter}" for letter in LETTERS]


def tokenizer_definition():
    def item(sort, name, segment=0):
        return {sort: {"id": name, "type_id": segment}}

    single = [item("SpecialToken", "[CLS]"), item("Sequence", "A"), item("SpecialToken", "[SEP]")]
    marks = {name: PIECES.index(name) for name in ("[CLS]", "[SEP]")}
    return {
        "version": "1.0",
        "added_tokens": [],
        "normalizer": {
            "type": "BertNormalizer",
            **{"clean_text": True, "handle_chinese_chars": True},
            **{"strip_accents": None, "lowercase": True},
        },
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "post_processor": {
            "type": "TemplateProcessing",
            "single": single,
            "pair": [*single, item("Sequence", "B", 1), item("SpecialToken", "[SEP]", 1)],
            "special_tokens": {n: {"id": n, "ids": [i], "tokens": [n]} for n, i in marks.items()},
        },
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {piece: number for number, piece in enumerate(PIECES)},
        },
    }


def tiny_weights(seed=0):
    shapes = {
        "embeddings.word_embeddings": (len(PIECES), WIDTH),
        "embeddings.position_embeddings": (64, WIDTH),
        "embeddings.token_type_embeddings": (2, WIDTH),
        "embeddings.LayerNorm": (WIDTH,),
    }
    for layer in range(LAYERS):
        own = {f"attention.self.{part}": (WIDTH, WIDTH) for part in ("query", "key", "value")}
        own |= {"attention.output.dense": (WIDTH, WIDTH), "attention.output.LayerNorm": (WIDTH,)}
        own |= {"intermediate.dense": (UNITS, WIDTH), "output.dense": (WIDTH, UNITS)}
        own |= {"output.LayerNorm": (WIDTH,)}
        shapes |= {f"encoder.layer.{layer}.{name}": shape for name, shape in own.items()}
    generator, weights = np.random.default_rng(seed), {}
    for name, shape in shapes.items():
        spread = 1.0 if name.endswith("word_embeddings") else 0.15
        weights[f"{name}.weight"] = generator.normal(len(shape) == 1, spread, shape)
        if not name.endswith("_embeddings"):
            weights[f"{name}.bias"] = generator.normal(0, 0.1, shape[0])
    return {name: values.astype(np.float32) for name, values in weights.items()}


def write_tiny_encoder(folder, seed=0, pooling="mean_tokens"):
    (folder / "1_Pooling").mkdir(parents=True, exist_ok=True)
    modules = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    files = {
        "config.json": {
            **{"model_type": "bert", "hidden_act": "gelu", "layer_norm_eps": 1e-12},
            **{"hidden_size": WIDTH, "num_hidden_layers": LAYERS, "num_attention_heads": HEADS},
            **{"intermediate_size": UNITS, "max_position_embeddings": 64},
        },
        "tokenizer.json": tokenizer_definition(),
        "modules.json": [
            {"path": path, "type": f"sentence_transformers.models.{sort}"}
            for path, sort in modules.items()
        ],
        "1_Pooling/config.json": {f"pooling_mode_{pooling}": True},
        "sentence_bert_config.json": {"max_seq_length": MAX_TOKENS},
    }
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    save_file(tiny_weights(seed), folder / "model.safetensors")
    return folder
