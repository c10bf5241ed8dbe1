"""Runs a captioner where casmas_tf cannot be imported: python caption_alone.py EXPORT INPUT.npz."""

import json
import sys

sys.modules["casmas_tf"] = None

import numpy as np  # noqa: E402
import tensorflow as tf  # noqa: E402

path, given = sys.argv[1], dict(np.load(sys.argv[2]))
given["frames"] = given["frames"].astype(object)
answers = {}
# A session, like a model server, sees only the variables that the export tracks.
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    signatures = tf.compat.v1.saved_model.load(session, ["serve"], path).signature_def
    for name in ("serving_default", "frames"):
        feeds = {tensor.name: given[key] for key, tensor in signatures[name].inputs.items()}
        captions = session.run(signatures[name].outputs["caption"].name, feeds)
        answers[name] = [caption.decode() for caption in captions]
json.dump(answers, sys.stdout)
