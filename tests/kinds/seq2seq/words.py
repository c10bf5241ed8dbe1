"""Made-up words with their sounds, and a made-up T5."""

import json
import random
import string

import numpy as np
from safetensors.numpy import save_file

SMALL = {"units": 24, "input_size": 24, "dropout": 0.0, "learning_rate": 0.02, "batch_size": 16}


def sounds(word, silent="e"):
    """Each letter is a capital, except that a last `silent` one is dropped. Digits stay."""
    return " ".join(word.removesuffix(silent).upper())


def words(count, seed=0):
    draw = random.Random(seed)
    made = ("".join(draw.choices("abcdeio12", k=draw.randint(3, 6))) for _ in range(2 * count))
    return list(dict.fromkeys(made))[:count]


def write_words(path, count=600, seed=0, silent="e"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{word}\t{sounds(word, silent)}\n" for word in words(count, seed)))
    return path


def write_tiny_t5(folder):
    """It has Flan-T5's gated feed-forward part and untied output layer."""
    pieces = ["<pad>", "</s>", "<unk>", "\u2581", *string.ascii_letters, *string.digits]
    end, texts = (
        {"SpecialToken": {"id": "</s>"}},
        [{"Sequence": {"id": n, "type_id": 0}} for n in "AB"],
    )
    tokenizer = {
        "pre_tokenizer": {"type": "Metaspace", "replacement": "\u2581", "add_prefix_space": True},
        "post_processor": {
            "type": "TemplateProcessing",
            **{"single": [texts[0], end], "pair": [texts[0], end, texts[1], end]},
            "special_tokens": {"</s>": {"ids": [1]}},
        },
        "model": {"unk_id": 2, "vocab": [[piece, -1.0] for piece in pieces]},
    }
    config = {"model_type": "t5", "feed_forward_proj": "gated-gelu", "tie_word_embeddings": False}
    config |= {"d_model": 8, "num_layers": 1, "num_heads": 2, "d_kv": 4, "d_ff": 8}
    shapes = dict.fromkeys(["shared", "lm_head"], (len(pieces), 8))
    for side, parts in {"encoder": ["Self"], "decoder": ["Self", "EncDec"]}.items():
        layer = f"{side}.block.0.layer"
        shapes |= {f"{side}.final_layer_norm": (8,)}
        shapes |= {f"{layer}.0.SelfAttention.relative_attention_bias": (32, 2)}
        shapes |= {f"{layer}.{at}.layer_norm": (8,) for at in range(len(parts) + 1)}
        kernels = [f"{at}.{part}Attention.{k}" for at, part in enumerate(parts) for k in "qkvo"]
        kernels += [f"{len(parts)}.DenseReluDense.{name}" for name in ("wi_0", "wi_1", "wo")]
        shapes |= {f"{layer}.{kernel}": (8, 8) for kernel in kernels}
    draw = np.random.default_rng(0)
    weights = {
        f"{n}.weight": draw.normal(len(s) == 1, 0.3, s).astype("f") for n, s in shapes.items()
    }
    folder.mkdir(parents=True)
    save_file(weights, folder / "model.safetensors")
    for name, content in {"config": config, "tokenizer": tokenizer}.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return folder
