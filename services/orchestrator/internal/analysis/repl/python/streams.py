"""The REPL's two streams: messages to and from the orchestrator, and what cells print."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import queue
import sys
import threading
from concurrent.futures import Future
from dataclasses import asdict, dataclass

from pack import Summary

MAX_MESSAGE_BYTES = 48 << 20
MAX_OUTPUT_BYTES = 1 << 20


class QueryError(RuntimeError):
    """A sub-call that got no reply."""


@dataclass
class Setup:
    concurrency: int
    prompt_chars: int
    # JSON; empty for the workspace.
    context: str
    # Base64 of the workspace's paths, each ended by a NUL; None if they are not known.
    files: str | None


class Link:
    """One JSON object a line, over what were standard input and output. repl.go has the other end."""

    def __init__(self) -> None:
        self._input, self._output = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        self.setup = Setup(**json.loads(self._input.readline()))
        self.cells: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._outbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self._ids = itertools.count(1)
        self._waiting: dict[int, Future[str]] = {}
        # Only these threads touch the streams, so that an interrupt never cuts a message in two.
        threading.Thread(target=self._read, daemon=True).start()
        threading.Thread(target=self._write, daemon=True).start()

    def _read(self) -> None:
        for line in self._input:
            message = json.loads(line)
            if "code" in message:
                self.cells.put(message["code"])
            elif "error" in message:
                self._waiting.pop(message["id"]).set_exception(QueryError(message["error"]))
            else:
                self._waiting.pop(message["id"]).set_result(message["text"])
        os._exit(0)

    def _write(self) -> None:
        while True:
            self._output.write(self._outbox.get())
            self._output.flush()

    def send(self, message: Ready | Call | Done) -> None:
        line = json.dumps({type(message).__name__: asdict(message)}).encode() + b"\n"
        if len(line) > MAX_MESSAGE_BYTES:
            raise QueryError("the call is larger than 48 MiB as JSON; pass less")
        self._outbox.put(line)

    def call(self, prompt: str, recursive: bool, context: str) -> str:
        call = Call(next(self._ids), prompt, recursive, context)
        reply = self._waiting[call.id] = Future()
        self.send(call)
        return reply.result()


@dataclass
class Ready:
    pid: int
    pack: Summary | None = None
    # What `context` is, when it is not the workspace.
    shape: str = ""
    failure: str = ""


@dataclass
class Call:
    id: int
    prompt: str
    recursive: bool
    context: str


@dataclass
class Answer:
    content: str
    diff: str
    ready: bool


@dataclass
class Done:
    output: str
    dropped: int
    error: str
    variables: list[str]
    answer: Answer | None


class Capture:
    """Collects standard output and error, those of subprocesses too. A flood takes neither memory nor disk."""

    def __init__(self) -> None:
        self._source, self._sink = os.pipe()
        os.dup2(self._sink, 1)
        os.dup2(self._sink, 2)
        self._end = os.urandom(16)
        self._taken: queue.SimpleQueue[tuple[str, int]] = queue.SimpleQueue()
        threading.Thread(target=self._drain, daemon=True).start()

    def _drain(self) -> None:
        kept, total, held = bytearray(), 0, b""
        while True:
            data, ended, held = (held + os.read(self._source, 1 << 16)).partition(self._end)
            if not ended:
                # The mark can arrive in two pieces.
                data, held = data[: -len(self._end)], data[-len(self._end) :]
            kept += data[: MAX_OUTPUT_BYTES - len(kept)]
            total += len(data)
            if ended:
                self._taken.put((kept.decode(errors="replace"), total - len(kept)))
                kept, total = bytearray(), 0

    def take(self) -> tuple[str, int]:
        """Gives what was printed since the last call, and how many more bytes were dropped."""
        for stream in sys.__stdout__, sys.__stderr__:
            with contextlib.suppress(ValueError):  # The cell closed it.
                stream.flush()
        os.write(self._sink, self._end)
        return self._taken.get()
