"""Joins the requests that arrive while the model is busy into its next batch."""

import asyncio
import concurrent.futures
from collections.abc import Hashable
from typing import NamedTuple

from casmas_tf.serving.protocol import PredictRequest, Tensors
from casmas_tf.serving.versions import Version


class _Waiting(NamedTuple):
    version: Version
    key: Hashable
    request: PredictRequest
    answer: asyncio.Future[Tensors]


class Batcher:
    """Runs one batch at a time, since each uses all cores. A lone request waits for no others."""

    def __init__(self, max_rows: int) -> None:
        self._max_rows, self._waiting = max_rows, list[_Waiting]()
        self._thread = concurrent.futures.ThreadPoolExecutor(1)
        self._worker: asyncio.Task[None] | None = None

    async def answer(self, version: Version, request: PredictRequest) -> Tensors:
        """Returns the request's outputs, or raises its `Refusal`."""
        answer = asyncio.get_running_loop().create_future()
        self._waiting.append(_Waiting(version, version.batch_key(request), request, answer))
        if not self._worker or self._worker.done():
            self._worker = asyncio.create_task(self._work())
        return await answer

    async def _work(self) -> None:
        loop = asyncio.get_running_loop()
        while self._waiting:
            batch = self._next_batch()
            requests, results = [one.request for one in batch], list[Tensors | Exception]()
            try:
                results += await loop.run_in_executor(
                    self._thread, batch[0].version.answer, requests
                )
            except Exception as error:  # Each request reports it, and the worker goes on.
                results = [error] * len(batch)
            for waiting, result in zip(batch, results, strict=True):
                if waiting.answer.cancelled():
                    continue
                if isinstance(result, Exception):
                    waiting.answer.set_exception(result)
                else:
                    waiting.answer.set_result(result)

    def _next_batch(self) -> list[_Waiting]:
        """Takes the oldest request, and those that can join it."""
        batch, left, room = list[_Waiting](), list[_Waiting](), self._max_rows
        for waiting in self._waiting:
            rows = len(next(iter(waiting.request.inputs.values())))
            if waiting.key == self._waiting[0].key and rows <= room:
                batch.append(waiting)
                room -= rows
            else:
                left.append(waiting)
        self._waiting = left
        return batch
