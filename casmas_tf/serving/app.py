"""The ASGI application: TF Serving's addresses, and the limits on a request."""

import asyncio
import json
import logging
import re
from collections.abc import Awaitable, Callable
from http import HTTPStatus
from typing import Any

from casmas_tf.serving.batching import Batcher
from casmas_tf.serving.catalogue import Catalogue
from casmas_tf.serving.protocol import Refusal, read_request, response_to
from casmas_tf.settings import ServeSettings

Message = dict[str, Any]
Receive = Callable[[], Awaitable[Message]]

_ADDRESS = re.compile(
    r"/v1/models/([^/:]+)(?:/versions/([0-9]{1,18})|/labels/([^/:]+))?(:predict|/metadata|)",
    re.IGNORECASE,
)
_BYTES_A_PLACE = 250_000
_SECONDS_FOR_A_BODY = 30

_log = logging.getLogger(__name__)


class App:
    """A request has places in the queue from its first byte to its answer, which bounds memory."""

    def __init__(self, catalogue: Catalogue, settings: ServeSettings) -> None:
        self._catalogue, self._settings = catalogue, settings
        self._batcher, self._places = Batcher(settings.max_rows), dict[object, int]()

    async def __call__(
        self, scope: Message, receive: Receive, send: Callable[[Message], Awaitable[None]]
    ) -> None:
        try:
            status, content = HTTPStatus.OK, await self._answer(scope, receive)
        except Refusal as refusal:
            status, content = refusal.status, {"error": str(refusal)}
        except Exception as error:
            _log.exception("A request has failed.")
            status, content = HTTPStatus.INTERNAL_SERVER_ERROR, {"error": type(error).__name__}
        body = json.dumps(content).encode()
        headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
        await send({"type": "http.response.start", "status": status.value, "headers": headers})
        await send({"type": "http.response.body", "body": body})

    async def _answer(self, scope: Message, receive: Receive) -> Message:
        address = _ADDRESS.fullmatch(scope["path"])
        action = address[4].lower() if address else ""
        if not address or scope["method"] != ("POST" if action == ":predict" else "GET"):
            raise Refusal(
                f"Malformed request: {scope['method']} {scope['path'][:200]}. Use POST "
                "/v1/models/NAME:predict, GET /v1/models/NAME or GET /v1/models/NAME/metadata.",
                HTTPStatus.BAD_REQUEST
                if scope["path"].startswith("/v1/")
                else HTTPStatus.NOT_FOUND,
            )
        wanted = address[1], address[2], address[3]
        if not action:
            return self._catalogue.status(*wanted)
        number, version = self._catalogue.find(*wanted)
        if action == "/metadata":
            spec = {"name": address[1], "signature_name": "", "version": str(number)}
            return {"model_spec": spec, "metadata": version.metadata}
        try:
            body = await self._body(scope, receive)
            request = read_request(body, version.input_specs, self._settings.max_rows)
            return response_to(request, await self._batcher.answer(version, request))
        finally:
            self._places.pop(id(scope), None)

    async def _body(self, scope: Message, receive: Receive) -> bytes:
        declared = int(dict(scope["headers"]).get(b"content-length", 0))
        self._admit(scope, declared)
        body, has_more = bytearray(), True
        try:
            async with asyncio.timeout(_SECONDS_FOR_A_BODY):
                while has_more:
                    message = await receive()
                    body += message.get("body", b"")
                    has_more = message.get("more_body", False)
                    if len(body) > declared:  # A chunked body does not say its size.
                        self._admit(scope, len(body))
        except TimeoutError:
            late = f"The body did not arrive within {_SECONDS_FOR_A_BODY} seconds."
            raise Refusal(late, HTTPStatus.REQUEST_TIMEOUT) from None
        return bytes(body)

    def _admit(self, scope: Message, size: int) -> None:
        settings = self._settings
        if size > settings.max_body_mb * 1e6:
            too_large = f"The body is over the limit of {settings.max_body_mb:g} MB."
            raise Refusal(too_large, HTTPStatus.REQUEST_ENTITY_TOO_LARGE)
        self._places[id(scope)] = 1 + size // _BYTES_A_PLACE
        if len(self._places) > 1 and sum(self._places.values()) > settings.max_queue:
            full = f"The queue of {settings.max_queue:,} places is full. Try again later."
            raise Refusal(full, HTTPStatus.SERVICE_UNAVAILABLE)
