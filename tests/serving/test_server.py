"""`casmas serve` as a process, on loopback."""

import json
import re
import socket

import pytest
import requests

from casmas_tf.products import model_server
from tests.samples import pet_rows
from tests.servers import ask


def test_it_serves_a_published_folder_and_finishes_a_request_after_sigterm(
    start, casmas, capsys, lstm_run, tmp_path
):
    casmas("publish", f"--model={lstm_run}", f"--serving_dir={tmp_path}")
    server = start(["serve", f"--model={tmp_path}", "--port=0"])
    server.wait_until(lambda: ":predict" in server.printed()[1])
    port = int(re.search(r"http://127\.0\.0\.1:(\d+)/v1/models/pets:", server.printed()[1])[1])
    address, (*texts, _) = f"http://127.0.0.1:{port}", pet_rows(1, 5)[0]
    answer = ask("rest", model_server.Ports(0, port), capsys, "pets", "--texts", *texts)
    expected = json.loads(casmas("predict", f"--model={lstm_run}", *(f"--text={t}" for t in texts)))
    assert answer["label"] == expected["label"]
    assert answer["probabilities"] == pytest.approx([*expected["probabilities"].values()], abs=1e-5)

    casmas("publish", "--model=sick-cell/1", f"--serving_dir={tmp_path}")
    server.wait_until(lambda: requests.get(f"{address}/v1/models/sick-cell", timeout=60).ok)
    assert model_server.wrong_answers(address, ["sick-cell"]) == []

    body = json.dumps({"instances": [{"first": texts[0], "second": texts[1]}]}).encode()
    with (
        socket.create_connection(("127.0.0.1", port), 60) as client,
        client.makefile("rb") as reply,
    ):
        head = (
            f"POST /v1/models/pets:predict HTTP/1.1\r\nHost: a\r\nContent-Length: {len(body)}\r\n"
        )
        client.sendall(f"{head}Expect: 100-continue\r\n\r\n".encode())
        assert b" 100 " in reply.readline()
        server.terminate()
        server.wait_until(lambda: not accepts(port))
        client.sendall(body)
        assert expected["label"].encode() in reply.read()
    server.ended(0)


def accepts(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def test_a_busy_port_and_a_missing_model_are_named(casmas):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        flag = f"--port={taken.getsockname()[1]}"
        assert "another --port" in casmas("serve", "--model=snips-tagger", flag, status=2)
        assert "no such zoo entry" in casmas("serve", "--model=nothing", flag, status=2)
