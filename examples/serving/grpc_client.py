"""Asks TF Serving over gRPC.

python grpc_client.py sick-classifier --texts "A dog runs." "An animal moves."
python grpc_client.py clips --video holiday.mp4
"""

import argparse
import json
from typing import Any

import grpc
import tensorflow as tf
from tensorflow_serving.apis import predict_pb2, prediction_service_pb2_grpc


def predict(server: str, model: str, signature: str, **inputs: Any) -> dict[str, Any]:
    """The outputs of the first row."""
    request = predict_pb2.PredictRequest()
    request.model_spec.name, request.model_spec.signature_name = model, signature
    for name, values in inputs.items():
        request.inputs[name].CopyFrom(tf.make_tensor_proto(values))
    with grpc.insecure_channel(server) as channel:
        response = prediction_service_pb2_grpc.PredictionServiceStub(channel).Predict(request, 60)
    return {name: tf.make_ndarray(rows).tolist()[0] for name, rows in response.outputs.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description="Asks TF Serving over gRPC.")
    parser.add_argument("model")
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument("--texts", nargs="+")
    given.add_argument("--video")
    parser.add_argument("--frames_per_second", type=float, default=2.0, help="As in training.")
    parser.add_argument("--server", default="localhost:8500")
    flags = parser.parse_args()

    if flags.texts:
        first, *others = flags.texts
        rest: dict[str, Any] = {"second": others} if len(others) == 1 else {"choices": [others]}
        inputs = {"first": [first], **rest} if others else {"text": [first]}
        answer = predict(flags.server, flags.model, "serving_default", **inputs)
    else:
        from casmas_tf import read_video

        frames = read_video(flags.video, flags.frames_per_second).frames
        answer = predict(
            flags.server, flags.model, "frames", frames=[frames], lengths=[len(frames)]
        )
    print(json.dumps(answer, default=bytes.decode))


if __name__ == "__main__":
    main()
