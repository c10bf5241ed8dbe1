"""The files that tell TF Serving which models to load, and how to batch their requests."""

import contextlib
import logging
import re
import textwrap
from collections.abc import Iterable
from pathlib import Path, PurePosixPath
from typing import Any

from google.protobuf import text_format
from tensorflow_serving.config import model_server_config_pb2

from casmas_tf.data.text_files import read_text
from casmas_tf.errors import UserError
from casmas_tf.export.versions import newest_version
from casmas_tf.files import EXPORT_CARD, FORMAT, write_text

MODELS_CONFIG, BATCHING = "models.config", "batching.config"
_HEADING = f"# format {FORMAT}. casmas publish keeps what you change here.\n"
_BATCHING = """\
# The server refuses a request with more rows than this.
max_batch_size { value: 256 }
batch_timeout_micros { value: 2000 }
max_enqueued_batches { value: 100 }
# Padding lets clips of different lengths share a batch. It must be off beside a reader of spans.
pad_variable_length_inputs: true
"""
_PADDING_ON = re.compile(r"(pad_variable_length_inputs\s*:\s*)(?:true|True|t|1)\b")

_log = logging.getLogger(__name__)


class ModelList:
    """A serving folder's `models.config`. `models` has the `ModelConfig` of each."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / MODELS_CONFIG
        self._text = read_text(self._path) if self._path.exists() else ""
        try:
            self.models = _parse(self._text)
        except text_format.ParseError as error:
            raise UserError(f"{self._path} is damaged: {error}. Mend it, or delete it.") from None

    def include(self, names: Iterable[str], base_path: str) -> None:
        """Adds those that are not listed. The rest of the text stays as it is."""
        listed, added = {model.name: model for model in self.models}, ""
        for name in names:
            if name not in listed:
                place = str(PurePosixPath(base_path, name))
                model = self.models.add(name=name, base_path=place, model_platform="tensorflow")
                fields = textwrap.indent(text_format.MessageToString(model, as_utf8=True), " " * 4)
                added += f"  config {{\n{fields}  }}\n"
            elif listed[name].model_version_policy.HasField("specific"):
                _log.warning("%s pins the versions of %s. Add the new one.", self._path, name)
        if added:
            write_text(self._path, self._with(added))

    def _with(self, added: str) -> str:
        """The list's closing brace is the last one that is not in a comment."""
        text = self._text
        ends = [place for place, character in enumerate(text) if character in "}>"]
        for end in reversed(ends):
            changed = f"{text[:end]}{added}{text[end:]}"
            try:
                if list(_parse(changed)) == list(self.models):
                    return changed
            except text_format.ParseError:
                continue
        return f"{text or _HEADING}\nmodel_config_list {{\n{added}}}\n"


def write_batching(folder: Path, *, may_pad: bool) -> None:
    """Keeps an existing file, except for padding that would change a model's answers."""
    path = folder / BATCHING
    before = read_text(path) if path.exists() else None
    text = _HEADING + _BATCHING if before is None else before
    if _PADDING_ON.search(text) and not may_pad:
        text = _PADDING_ON.sub(r"\1false", text)
        if before is not None:
            _log.warning("Padding is now off in %s. Restart any server that has read it.", path)
    if text != before:
        write_text(path, text)


def models_without_padding(folder: Path) -> list[str]:
    """Names the published models that would take the server's padding for a part of a request."""
    from casmas_tf.export.servability import takes_padding

    names = []
    for place in sorted(filter(Path.is_dir, folder.iterdir())):
        with contextlib.suppress(UserError):  # The server cannot load a damaged model either.
            if (version := newest_version(place, EXPORT_CARD)) and not takes_padding(version):
                names.append(place.name)
    return names


def _parse(text: str) -> Any:
    config = text_format.Parse(text, model_server_config_pb2.ModelServerConfig())
    return config.model_config_list.config
