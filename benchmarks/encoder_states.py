"""Sets an encoder's tokens and states beside those of Hugging Face's transformers, in PyTorch.

    python benchmarks/encoder_states.py --tasks=DATA/glue/QNLI --models=OWNER/NAME --peer=PYTHON

PYTHON is an interpreter that has torch and transformers.
"""

import json
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from absl import app, flags
from tables import print_table

from casmas_tf.backbone.frozen_encoders import load_encoder
from casmas_tf.data.task_lists import single_source
from casmas_tf.kinds.text.data.splits import load_texts
from casmas_tf.settings import DataSettings

FLAGS = flags.FLAGS
flags.DEFINE_list("tasks", None, "The task whose validation texts are read.", required=True)
flags.DEFINE_list("models", None, "Names on Hugging Face.", required=True)
flags.DEFINE_string("peer", None, "A Python with torch and transformers.", required=True)
flags.DEFINE_integer("pairs", 50, "How many are compared.")

# GPT-2's tokenizer adds no mark of its own. keras-hub puts one in front, and so does this.
PEER = """
import json, sys, numpy, torch, transformers
tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
model, arrays = transformers.AutoModel.from_pretrained(sys.argv[1]).eval(), {}
for number, text in enumerate(json.load(sys.stdin)):
    own, ids = tokenizer.encode(text, add_special_tokens=False), tokenizer.encode(text)
    with torch.no_grad():
        ids = torch.tensor([ids if ids != own else [tokenizer.bos_token_id, *own]])
        layers = model(ids, output_hidden_states=True).hidden_states
    arrays[f"ids{number}"] = own
    arrays[f"states{number}"] = torch.stack(layers, 2)[0, 1 : 1 + len(own)].numpy()
numpy.savez(sys.argv[2], **arrays)
"""


def compare(name: str, texts: Sequence[str], scratch: Path) -> list[str]:
    command = [FLAGS.peer, "-c", PEER, name, str(scratch)]
    subprocess.run(command, input=json.dumps(texts), text=True, check=True)
    theirs, encoder = np.load(scratch), load_encoder(f"hf://{name}")
    tokens = encoder.split(texts)
    states = encoder.states(tokens)
    same = [n for n, ids in enumerate(tokens.to_list()) if ids == theirs[f"ids{n}"].tolist()]
    wanted = np.concatenate([theirs[f"states{number}"] for number in same])
    wanted /= np.sqrt(np.mean(wanted**2, axis=-1, keepdims=True))
    errors = np.concatenate([states[number].numpy() for number in same]) - wanted
    worst = np.sqrt(np.mean(errors**2, axis=-1)).max()
    return [f"`{name}`", f"{len(same)} of {len(texts)}", str(encoder.layers), f"{worst:.2%}"]


def main(_: Sequence[str]) -> None:
    data = load_texts(single_source(FLAGS.tasks), DataSettings())
    texts = [text for pair in data.splits["validation"][: FLAGS.pairs] for text in pair.texts]
    with tempfile.TemporaryDirectory() as folder:
        rows = [compare(name, texts, Path(folder, "states.npz")) for name in FLAGS.models]
    print_table(["Model", "Texts with the same tokens", "Layers", "Largest error of a state"], rows)


if __name__ == "__main__":
    app.run(main)
