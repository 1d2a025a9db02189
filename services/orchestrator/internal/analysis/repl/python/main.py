"""Runs the model's cells, one after the other, in one namespace."""

from __future__ import annotations

import ast
import json
import linecache
import os
import signal
import sys
import threading
import traceback
import types
from collections.abc import Iterable, Sized
from concurrent.futures import ThreadPoolExecutor

import pack
from streams import Answer, Capture, Done, Link, QueryError, Ready

MAX_ANSWER_CHARS = 1_000_000
MAX_ERROR_CHARS = 20_000
MAX_VARIABLES = 60
CELL = "<cell {}>"


class Repl:
    def __init__(self, link: Link, context: object) -> None:
        self.link, self.capture = link, Capture()
        self.slots = threading.Semaphore(link.setup.concurrency)
        self.running = False
        self.given: dict[str, object] = {
            "context": context,
            "answer": {"content": "", "diff": "", "ready": False},
            "llm_query": self.llm_query,
            "llm_query_batched": self.llm_query_batched,
            "rlm_query": self.rlm_query,
            "SHOW_VARS": self.show_vars,
            "QueryError": QueryError,
        }
        # Dataclasses and pickle look a cell's definitions up in its module.
        module = sys.modules["cells"] = types.ModuleType("cells")
        self.names = vars(module)
        signal.signal(signal.SIGINT, self.interrupt)

    def llm_query(self, prompt: str) -> str:
        return self.call(prompt, False, "")

    def llm_query_batched(self, prompts: Iterable[str]) -> list[str]:
        def attempt(prompt: str) -> str:
            try:
                return self.llm_query(prompt)
            except (QueryError, TypeError, ValueError) as error:
                # The other replies have been paid for.
                return f"Error: {error}"

        if isinstance(prompts, str):
            raise TypeError("llm_query_batched takes a list of prompts; for one, use llm_query")
        checked = list(prompts)
        if not all(isinstance(prompt, str) for prompt in checked):
            raise TypeError("each prompt must be a str")
        pool = ThreadPoolExecutor(self.link.setup.concurrency)
        try:
            return list(pool.map(attempt, checked))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def rlm_query(self, prompt: str, context: object = None) -> str:
        return self.call(prompt, True, "" if context is None else json.dumps(context, ensure_ascii=False))

    def call(self, prompt: str, recursive: bool, context: str) -> str:
        with self.slots:
            if not self.running:
                raise QueryError("the cell has ended; wait for your threads within it")
            return self.link.call(self.checked(prompt), recursive, context)

    def checked(self, prompt: str) -> str:
        if not isinstance(prompt, str) or not prompt.strip():
            raise TypeError("a prompt must be a str with text in it")
        if len(prompt) > (limit := self.link.setup.prompt_chars):
            raise ValueError(f"a prompt has {len(prompt)} characters, and the limit is {limit}; split it")
        return prompt

    def variables(self) -> list[str]:
        return [
            str(name)[:60] for name, value in list(self.names.items())
            if name not in self.given and not str(name).startswith("_") and not isinstance(value, types.ModuleType)
        ]

    def show_vars(self) -> str:
        return ", ".join(f"{name}: {shape(self.names.get(name))}" for name in self.variables()) or "no variables yet"

    def interrupt(self, _signal: int, _frame: types.FrameType | None) -> None:
        if self.running:
            self.running = False
            raise KeyboardInterrupt

    def run(self, code: str, name: str) -> Done:
        for key, value in self.given.items():
            self.names.setdefault(key, value)
        linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
        error, answer = "", None
        try:
            try:
                self.running = True
                self.execute(code, name)
            finally:
                self.running = False
        except BaseException as raised:
            error = explain(raised)
        sys.stdout, sys.stderr = sys.__stdout__, sys.__stderr__
        try:
            answer = self.answer()
        except (TypeError, ValueError) as raised:
            error += f"{type(raised).__name__}: {raised}\n"
        return Done(*self.capture.take(), error, self.variables()[-MAX_VARIABLES:], answer)

    def execute(self, code: str, name: str) -> None:
        """Shows the value of a last expression, as a notebook does."""
        tree = ast.parse(code, name)
        last = tree.body.pop() if tree.body and isinstance(tree.body[-1], ast.Expr) else None
        exec(compile(tree, name, "exec", dont_inherit=True), self.names)
        if last is not None:
            value = eval(compile(ast.Expression(last.value), name, "eval", dont_inherit=True), self.names)
            if value is not None:
                print(value)

    def answer(self) -> Answer:
        given = self.names.get("answer")
        if not isinstance(given, dict):
            self.names["answer"] = self.given["answer"]
            raise TypeError('answer must stay a dict, and was put back; set answer["content"] and answer["ready"]')
        self.given["answer"] = given
        content, diff, ready = given.get("content"), given.get("diff") or "", bool(given.get("ready"))
        given["ready"] = False
        if not isinstance(diff, str):
            raise TypeError('answer["diff"] must be a str; join its lines')
        content = "" if content is None else str(content)
        if len(content) + len(diff) > MAX_ANSWER_CHARS:
            raise ValueError(f"the answer has more than {MAX_ANSWER_CHARS} characters; shorten it")
        if ready and not (content + diff).strip():
            raise ValueError('answer["content"] is empty; set it, and then answer["ready"] again')
        return Answer(content, diff, ready)


def explain(raised: BaseException) -> str:
    """A traceback without the REPL's own frames."""
    report = traceback.TracebackException.from_exception(raised)
    report.stack[:] = [frame for frame in report.stack if frame.filename.startswith(CELL[:5])]
    text = "".join(report.format(chain=False))
    if len(text) > MAX_ERROR_CHARS:
        return text[: MAX_ERROR_CHARS // 2] + "\n…\n" + text[-MAX_ERROR_CHARS // 2 :]
    return text


def shape(value: object) -> str:
    kind = type(value).__name__
    return f"{kind} of length {len(value)}" if isinstance(value, Sized) else kind


def main() -> None:
    link, ready = Link(), Ready(os.getpid())
    context: object = None
    if link.setup.context:
        context = json.loads(link.setup.context)
        ready.shape = shape(context)
    else:
        try:
            context, ready.pack = pack.load(os.getcwd(), link.setup.files, os.path.expanduser("~/.cache/longhaul/pack-1.db"))
        except pack.TooLarge as error:
            ready.failure = str(error)
    repl = Repl(link, context)
    link.send(ready)
    for number, code in enumerate(iter(link.cells.get, None), start=1):
        link.send(repl.run(code, CELL.format(number)))


if __name__ == "__main__":
    main()
