"""Runs a run's exports where casmas_tf cannot be imported: python load_alone.py EXPORT < JSON."""

import json
import sys

sys.modules["casmas_tf"] = None

import tensorflow as tf  # noqa: E402

path, texts = f"{sys.argv[1]}/1", json.load(sys.stdin)
answer = tf.saved_model.load(path).signatures["serving_default"](
    first=tf.constant(texts["first"]), second=tf.constant(texts["second"])
)

# A session, like a model server, sees only the variables and tables that the export tracks.
with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    signature = tf.compat.v1.saved_model.load(session, ["serve"], path).signature_def[
        "serving_default"
    ]
    feeds = {signature.inputs[name].name: texts[name] for name in texts}
    served = session.run(signature.outputs["probabilities"].name, feeds)

cell = tf.saved_model.load(f"{sys.argv[1]}-cell/1").signatures["serving_default"]
json.dump(
    {
        "label": [label.decode() for label in answer["label"].numpy()],
        "probabilities": answer["probabilities"].numpy().tolist(),
        "served": served.tolist(),
        "cell": cell(inputs=tf.ones([2, 3, 8]), lengths=tf.constant([3, 1]))[
            "outputs"
        ].shape.as_list(),
    },
    sys.stdout,
)
