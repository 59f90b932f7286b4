"""The HTTP application, and the queue in which requests gather while the model is busy."""

import asyncio
from collections.abc import Callable, Sequence
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from nnctl.model.trained import Model
from nnctl.serving.answers import Answer, Answerer
from nnctl.serving.bodies import CSV, JSON, Body
from nnctl.serving.openapi import openapi_document

MOST_IN_A_BATCH = 256  # requests


class Batcher:
    """No request waits for company: a batch is whatever came while the one before it was being answered."""

    def __init__(self, answer: Callable[[Sequence[Body]], list[Answer]]) -> None:
        self._answer = answer
        self._waiting: list[tuple[Body, asyncio.Future[Answer]]] = []
        self._working: asyncio.Task[None] | None = None

    def submit(self, body: Body) -> "asyncio.Future[Answer]":
        future = asyncio.get_running_loop().create_future()
        self._waiting.append((body, future))
        if not self._working or self._working.done():
            self._working = asyncio.create_task(self._work())
        return future

    async def _work(self) -> None:
        while batch := self._waiting[:MOST_IN_A_BATCH]:
            del self._waiting[: len(batch)]
            answers = await asyncio.to_thread(self._answer, [body for body, _ in batch])
            for (_, future), answer in zip(batch, answers, strict=True):
                if not future.cancelled():
                    future.set_result(answer)


async def _read_body(request: Request, most_bytes: int) -> Body:
    media_type = request.headers.get("content-type", JSON).partition(";")[0].strip().lower()
    if media_type not in (CSV, JSON):
        raise HTTPException(HTTPStatus.BAD_REQUEST, f"set the header Content-Type to {JSON} or {CSV}")
    too_large = HTTPException(413, f"the body is past the limit of {most_bytes:,} bytes; send its rows in several")
    if int(request.headers.get("content-length", 0)) > most_bytes:
        raise too_large
    content = bytearray()
    try:
        async for chunk in request.stream():
            content += chunk
            if len(content) > most_bytes:
                raise too_large
    except ClientDisconnect:
        raise HTTPException(HTTPStatus.BAD_REQUEST, "the body is cut short") from None
    return Body(media_type, bytes(content))


async def _as_json(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return JSONResponse({"error": error.detail}, error.status_code, error.headers)


def application(model: Model, most_bytes: int) -> Starlette:
    answerer = Answerer(model)
    answerer.warm_up()
    batcher = Batcher(answerer)
    document = openapi_document(model, most_bytes)

    async def ping(request: Request) -> Response:
        return JSONResponse({"status": "ok"})

    async def openapi(request: Request) -> Response:
        return JSONResponse(document)

    async def invocations(request: Request) -> Response:
        status, content = await batcher.submit(await _read_body(request, most_bytes))
        return Response(content, status, media_type=JSON)

    routes = [
        Route("/invocations", invocations, methods=["POST"]),
        Route("/ping", ping),
        Route("/health", ping),
        Route("/openapi.json", openapi),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _as_json})
