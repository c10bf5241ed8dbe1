"""A stand-in for TF Serving's two APIs on loopback, to try the clients against.

As a program it takes the server's flags. It says nothing of how the real one loads a model.
"""

import concurrent.futures
import contextlib
import http.server
import json
import re
import runpy
import sys
import threading
from pathlib import Path
from unittest import mock

import grpc
import tensorflow as tf
from google.protobuf import text_format
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc
from tensorflow_serving.config.model_server_config_pb2 import ModelServerConfig

from casmas_tf.products.model_server import Ports
from casmas_tf.zoo import pinning

CLIENTS = ("rest", "grpc")


def ask(client, ports, capsys, *arguments):
    """What one of the example clients prints."""
    server = f"http://127.0.0.1:{ports.rest}" if client == "rest" else f"127.0.0.1:{ports.grpc}"
    script = Path(__file__).parents[1] / f"examples/serving/{client}_client.py"
    capsys.readouterr()
    with mock.patch("sys.argv", [str(script), *arguments, f"--server={server}"]):
        runpy.run_path(str(script), run_name="__main__")
    return json.loads(capsys.readouterr().out)


@contextlib.contextmanager
def stand_in(exports, rest_port=0):
    models = {name: tf.saved_model.load(str(path)) for name, path in exports.items()}

    class Rest(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            model = models.get(re.fullmatch(r"/v1/models/(.*):predict", self.path)[1])
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            answer = {"error": "Servable not found"}
            if model:
                signature = model.signatures[request.get("signature_name", "serving_default")]
                first, *others = (outputs := pinning.answer(signature, request["inputs"])).values()
                answer = {"outputs": outputs if others else first}
            self.send_response(200 if model else 404)
            self.end_headers()
            self.wfile.write(json.dumps(answer).encode())

    class Grpc(prediction_service_pb2_grpc.PredictionServiceServicer):
        def Predict(self, request, context):
            signature = models[request.model_spec.name].signatures[
                request.model_spec.signature_name
            ]
            inputs = {key: tf.constant(tf.make_ndarray(v)) for key, v in request.inputs.items()}
            outputs = {key: tf.make_tensor_proto(v) for key, v in signature(**inputs).items()}
            return predict_pb2.PredictResponse(outputs=outputs)

    remote = grpc.server(concurrent.futures.ThreadPoolExecutor(1))
    prediction_service_pb2_grpc.add_PredictionServiceServicer_to_server(Grpc(), remote)
    grpc_port = remote.add_insecure_port("127.0.0.1:0")
    remote.start()
    with http.server.HTTPServer(("127.0.0.1", rest_port), Rest) as rest:
        threading.Thread(target=rest.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield Ports(grpc_port, rest.server_port)
        finally:
            rest.shutdown()
            remote.stop(0)


if __name__ == "__main__":
    flags = dict(flag.removeprefix("--").partition("=")[::2] for flag in sys.argv[1:])
    config = text_format.Parse(Path(flags["model_config_file"]).read_text(), ModelServerConfig())
    listed = {model.name: f"{model.base_path}/1" for model in config.model_config_list.config}
    with stand_in(listed, int(flags["rest_api_port"])):
        threading.Event().wait()
