"""Answers to requests. Each is read by itself, so that none bears on another, and the network takes them together."""

import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from http import HTTPStatus
from typing import NamedTuple

import numpy as np

from nnctl.data.readers.base import IN_MEMORY
from nnctl.data.tables.encoder import Encoder
from nnctl.errors import InputError
from nnctl.events import Event, Notice, ignore
from nnctl.heads.base import Columns
from nnctl.model.trained import Model
from nnctl.nn.losses import consecutive_slices
from nnctl.ops.arrays import Array
from nnctl.prediction.inputs import Inputs, from_files
from nnctl.prediction.passes import ForwardPasses
from nnctl.prediction.predictor import Predictor
from nnctl.prediction.sources import RowSource, predicted_blocks
from nnctl.prediction.writers import jsonl_text
from nnctl.serving.bodies import JSON, Body, opened
from nnctl.serving.forms import json_rows
from nnctl.serving.limits import MOST_CELLS, MOST_STEPS, TooLargeError, check_limit
from nnctl.serving.plain_rows import PlainRows

BATCHED_BYTES = 1 << 16  # a larger body is a batch by itself, and is read a block at a time
BATCHED_VALUES = 1 << 20  # likewise for what a body encodes to


class Answer(NamedTuple):
    status: HTTPStatus
    content: bytes

    @classmethod
    def error(cls, status: HTTPStatus, message: str) -> "Answer":
        return cls(status, json.dumps({"error": message}).encode())

    @classmethod
    def failure(cls, error: Exception) -> "Answer":
        if isinstance(error, MemoryError):
            error = TooLargeError("the request needs more memory than the server has; send less at a time")
        if isinstance(error, InputError):
            is_too_large = isinstance(error, TooLargeError)
            return cls.error(HTTPStatus(413 if is_too_large else 400), str(error))
        logging.getLogger("nnctl").error("a request failed", exc_info=error)
        return cls.error(HTTPStatus.INTERNAL_SERVER_ERROR, "the server failed; its log says why")

    @classmethod
    def of(cls, rows: Sequence[bytes]) -> "Answer":
        if not rows:
            return cls.error(HTTPStatus.BAD_REQUEST, "the input has no rows")
        return cls(HTTPStatus.OK, b'{"predictions": [' + b", ".join(rows) + b"]}")


def _within_limit(blocks: Iterable[Columns]) -> Iterator[Columns]:
    cells = 0
    for columns in blocks:
        cells += sum(map(len, columns.values()))
        check_limit(cells, MOST_CELLS, "cells in its answer")
        yield columns


def _json_objects(blocks: Iterable[Columns]) -> list[bytes]:
    """One for each row."""
    return [line for text in jsonl_text(_within_limit(blocks)) for line in text.splitlines()]


def _refuse_skipped_lines(event: Event) -> None:
    """A client gets no notices, and pairs the answers with its rows by position."""
    if isinstance(event, Notice) and event.text.startswith(f"{IN_MEMORY}: skipped"):
        raise InputError(f"{event.text}; send only a header and rows with values, or send JSON")


class Answerer:
    """For one thread at a time."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._passes = ForwardPasses(model, always_compiled=True)
        self._predictor = Predictor(model, None, self._passes)
        encoding = model.encoder.encoding
        self._plain_rows, self._encoder = None, None
        if encoding and not (encoding.text or encoding.image):
            self._plain_rows = PlainRows(encoding.schema)
            self._encoder = Encoder(encoding, encoding.schema, len(encoding.schema.inputs), IN_MEMORY)

    def warm_up(self) -> None:
        """Compile for one row, so that the first request need not wait."""
        with self._passes.executor:
            inference = self._passes.for_rows(self._model, None, 1, 0)
            inference.run(np.zeros((1, self._model.encoder.size), self._model.network.dtype))

    def __call__(self, bodies: Sequence[Body]) -> list[Answer]:
        """Small requests go through the network together. Whichever that leaves unanswered goes alone."""
        answers: dict[int, Answer] = {}
        plain: dict[int, Array] = {}  # raw rows, which are encoded together
        inputs: dict[int, Array] = {}
        for number, body in enumerate(bodies):
            if self._model.experiment.data.is_series or len(body.content) > BATCHED_BYTES:
                continue
            try:
                if (raw := self._as_plain_rows(body)) is not None:
                    plain[number] = raw
                elif (x := self._encoded_if_small(body)) is not None:
                    inputs[number] = x
            except Exception as error:
                answers[number] = Answer.failure(error)
        answers |= self._together(plain, self._encoder) | self._together(inputs)
        return [answers.get(number) or self._alone(body) for number, body in enumerate(bodies)]

    def _as_plain_rows(self, body: Body) -> Array | None:
        return self._plain_rows.raw(json_rows(body.content)) if self._plain_rows and body.media_type == JSON else None

    def _inputs(self, paths: Sequence[str]) -> Iterator[Inputs]:
        """Without the names of the files that images waited in."""
        return (Inputs(block.x, {}) for block in from_files(self._model, paths, None, (), _refuse_skipped_lines))

    def _encoded_if_small(self, body: Body) -> Array | None:
        blocks = []
        with opened(self._model, body) as paths:
            for block in self._inputs(paths):
                blocks.append(block.x)
                if sum(x.size for x in blocks) > BATCHED_VALUES:
                    return None
        return np.concatenate(blocks)

    def _together(self, inputs: dict[int, Array], encoder: Encoder | None = None) -> dict[int, Answer]:
        """Answers to all of them, or to none if any fails. An `encoder` is for rows that are still raw."""
        if not inputs:
            return {}
        try:
            x = np.concatenate(list(inputs.values()))
            rows = _json_objects(self._predictor.run([Inputs(encoder(x) if encoder else x, {})]))
        except Exception:
            return {}
        slices = consecutive_slices(map(len, inputs.values()))
        return {number: Answer.of(rows[own]) for number, own in zip(inputs, slices, strict=True)}

    def _alone(self, body: Body) -> Answer:
        try:
            with opened(self._model, body) as paths:
                if self._model.experiment.data.is_series:
                    source = RowSource(paths=paths, most_steps=MOST_STEPS)
                    blocks = predicted_blocks(self._model, source, self._passes, ignore)
                else:
                    blocks = self._predictor.run(self._inputs(paths))
                return Answer.of(_json_objects(blocks))
        except Exception as error:
            return Answer.failure(error)
