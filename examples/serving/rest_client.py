"""Asks TF Serving over REST.

python rest_client.py sick-classifier --texts "A dog runs." "An animal moves."
python rest_client.py clips --video holiday.mp4
"""

import argparse
import base64
import json
import sys
from typing import Any

import requests


def text_request(first: str, *others: str) -> dict[str, Any]:
    """Builds the request for one text, for a pair, or for a text and its alternatives."""
    if not others:
        return {"inputs": {"text": [first]}}
    rest = {"second": [others[0]]} if len(others) == 1 else {"choices": [others]}
    return {"inputs": {"first": [first], **rest}}


def video_request(path: str, frames_per_second: float) -> dict[str, Any]:
    """The server holds the image model, and gets JPEG files."""
    from casmas_tf import read_video

    frames = read_video(path, frames_per_second).frames
    encoded = [{"b64": base64.b64encode(frame).decode()} for frame in frames]
    return {"signature_name": "frames", "inputs": {"frames": [encoded], "lengths": [len(frames)]}}


def main() -> None:
    parser = argparse.ArgumentParser(description="Asks TF Serving over REST.")
    parser.add_argument("model")
    given = parser.add_mutually_exclusive_group(required=True)
    given.add_argument("--texts", nargs="+")
    given.add_argument("--video")
    parser.add_argument("--frames_per_second", type=float, default=2.0, help="As in training.")
    parser.add_argument("--server", default="http://localhost:8501")
    flags = parser.parse_args()

    if flags.texts:
        request = text_request(*flags.texts)
    else:
        request = video_request(flags.video, flags.frames_per_second)
    address = f"{flags.server}/v1/models/{flags.model}:predict"
    response = requests.post(address, json=request, timeout=60)
    if not response.ok:
        sys.exit(response.text)
    outputs = response.json()["outputs"]
    if not isinstance(outputs, dict):  # The server leaves out the name of a model's only output.
        outputs = {"score": outputs}
    print(json.dumps({name: rows[0] for name, rows in outputs.items()}))


if __name__ == "__main__":
    main()
