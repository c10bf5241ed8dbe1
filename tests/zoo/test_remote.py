"""A zoo behind an address, on a server of the test's own."""

import functools
import http.server
import json
import shutil
import threading
import types

import pytest

from casmas_tf.files import bundled
from casmas_tf.zoo.remote import remote_zoo


@pytest.fixture
def hosted(casmas, tmp_path, monkeypatch):
    """The zoo lies where a hub would have the repository me/zoo."""
    folder, asked = tmp_path / "site/me/zoo/resolve/main", []
    shutil.copytree(bundled("model_zoo") / "snips-tagger/1", folder / "slots/1")
    casmas("zoo", "add", "mine", "--cell=tanh,0:relu", f"--zoo={folder}")
    monkeypatch.setenv("CASMAS_CACHE", str(tmp_path / "cache"))
    remote_zoo.cache_clear()

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    handler = functools.partial(Handler, directory=tmp_path / "site")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        host = f"http://127.0.0.1:{server.server_port}"
        flag = f"--zoo={host}/me/zoo/resolve/main/"
        yield types.SimpleNamespace(folder=folder, host=host, flag=flag, asked=asked)
        server.shutdown()
    remote_zoo.cache_clear()


def test_it_lists_by_the_cards_and_fetches_an_entry_once(hosted, casmas):
    assert "slots" in casmas("zoo", "list", hosted.flag) and len(hosted.asked) == 3
    answer = casmas("predict", "--model=slots", hosted.flag, "--text=play music by madonna")
    assert json.loads(answer)["spans"][0]["text"] == "madonna"
    assert "as pinned" in casmas("zoo", "verify", hosted.flag)
    assert len(hosted.asked) == len(set(hosted.asked))
    assert "sick-cell" in casmas("zoo", "show", "sick-cell", hosted.flag)

    shutil.rmtree(hosted.folder)
    remote_zoo.cache_clear()
    assert "files are whole" in casmas("zoo", "verify", "mine", hosted.flag)


def test_a_hub_repository_is_a_zoo(hosted, casmas, monkeypatch):
    address = hosted.host + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", address)
    monkeypatch.setattr("huggingface_hub.utils.build_hf_headers", dict)
    assert "tanh,0:relu" in casmas("zoo", "show", "mine", "--zoo=hf://me/zoo")
    assert "404" in casmas("zoo", "show", "mine", "--zoo=hf://me/zoo@v2", status=2)


@pytest.mark.parametrize("name", ["card.json", "saved_model.pb"])
def test_a_changed_file_is_refused_and_not_kept(hosted, casmas, tmp_path, name):
    with (hosted.folder / "slots/1" / name).open("ab") as file:
        file.write(b" ")
    assert "checksum" in casmas("predict", "--model=slots", hosted.flag, "--text=a", status=2)
    assert not list(tmp_path.glob(f"cache/zoos/*/slots/1/{name}"))


def test_mistakes_are_named(hosted, casmas):
    assert "only be read" in casmas("zoo", "add", "x", "--cell=tanh", hosted.flag, status=2)
    (hosted.folder / "index.json").unlink()
    assert "casmas zoo index" in casmas("zoo", "list", hosted.flag, status=2)
    casmas("zoo", "index", f"--zoo={hosted.folder}")
    index = json.loads((hosted.folder / "index.json").read_text())
    assert list(index["cards"]) == ["mine/1", "slots/1"]
    (hosted.folder / "index.json").write_text(json.dumps({**index, "cards": {"../1": "0"}}))
    assert "which is no name" in casmas("zoo", "list", hosted.flag, status=2)
