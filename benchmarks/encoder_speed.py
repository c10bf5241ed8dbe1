"""Times the pretrained encoder by turns with PyTorch, on the same texts and the same cores.

    python benchmarks/encoder_speed.py --tasks=DATA/sst2 --peer=PYTHON

PYTHON has sentence-transformers. Both sides encode the same texts from raw strings, and train the
same layers on the same batches, with the word table frozen and without dropout.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

_TEXTS, _BATCH_SIZE, _STEPS, _TURNS = 1000, 32, 8, 5
Works = dict[str, Callable[[], Any]]


def peers_works(model: str, texts: Sequence[str]) -> Works:
    import torch
    from sentence_transformers import SentenceTransformer

    encoder, tuned = (SentenceTransformer(model, device="cpu").eval() for _ in range(2))
    bert, head = tuned[0].auto_model, torch.nn.Linear(tuned[0].auto_model.config.hidden_size, 2)
    bert.embeddings.requires_grad_(False)
    weights = [*bert.encoder.parameters(), *head.parameters()]
    optimizer, starts = torch.optim.Adam(weights, 1e-5), itertools.count(0, _BATCH_SIZE)

    def train() -> None:
        for start in itertools.islice(starts, _STEPS):
            own = [texts[place % len(texts)] for place in range(start, start + _BATCH_SIZE)]
            batch = tuned.tokenizer(own, padding=True, truncation=True, return_tensors="pt")
            logits = head(tuned(dict(batch))["sentence_embedding"])
            torch.nn.functional.cross_entropy(logits, torch.arange(_BATCH_SIZE) % 2).backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            optimizer.zero_grad()

    return {"encoding": lambda: encoder.encode(list(texts)), "fine-tuning": train}


def our_works(given: argparse.Namespace) -> tuple[list[str], Works]:
    import tensorflow as tf

    from casmas_tf.data.task_lists import single_source
    from casmas_tf.kinds.registry import load_data
    from casmas_tf.kinds.text.pretrained.pieces import EncodedCorpus
    from casmas_tf.running.model_search import fine_tuning, members
    from casmas_tf.running.task_building import searchable_task
    from casmas_tf.settings import SearchSettings
    from casmas_tf.spaces.model_spec import with_choices

    settings = SearchSettings(
        tasks=given.tasks, run_dir="-", embeddings=f"hf://{given.model}", precision=given.precision
    )
    task = searchable_task(load_data(single_source(settings.tasks), settings), settings, {})
    texts = [example.first for example in task.data.splits["train"]]
    texts = texts[:: max(len(texts) // _TEXTS, 1)][:_TEXTS]
    spec = with_choices(fine_tuning.recipe([task]), batch_size=_BATCH_SIZE)
    _, step = members.network_step(members.fresh(task, spec, settings), settings, 10**6)
    numbers, corpus = (
        itertools.count(),
        EncodedCorpus(task.preprocessor.backbone, texts, [texts], 1),
    )

    def encode() -> None:
        corpus._pooled.clear()
        corpus.encode(texts)

    def train() -> None:
        for number in itertools.islice(numbers, _STEPS):
            step(tf.constant(number, tf.int64))["loss"].numpy()

    return texts, {"encoding": encode, "fine-tuning": train}


def seconds_of(work: Callable[[], Any]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks")
    parser.add_argument("--peer")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--precision", default="float32")
    given = parser.parse_args()
    if not given.peer:  # This is the peer's process. It times each work that it is asked for.
        works = peers_works(given.model, json.loads(input()))
        for line in sys.stdin:
            print(seconds_of(works[line.strip()]), flush=True)
        return
    texts, works = our_works(given)
    command, pipe = [given.peer, __file__, f"--model={given.model}"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as peer:
        assert peer.stdin and peer.stdout
        print(json.dumps(texts), file=peer.stdin, flush=True)
        for name, work in works.items():
            turns = []
            for _ in range(1 + _TURNS):
                print(name, file=peer.stdin, flush=True)
                turns.append((float(peer.stdout.readline()), seconds_of(work)))
            theirs, ours = map(statistics.median, zip(*turns[1:], strict=True))
            print(f"{name}: {ours:.2f} s against {theirs:.2f} s, {theirs / ours:.2f} times as fast")


if __name__ == "__main__":
    main()
