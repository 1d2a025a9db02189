"""Reads the workspace into a list of files. A copy is kept in HOME, so that only what changed is read again."""

from __future__ import annotations

import base64
import codecs
import collections
import contextlib
import heapq
import os
import sqlite3
import stat
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TypedDict

MAX_FILE_BYTES = 1 << 20
MAX_PACK_BYTES = 512 << 20
MAX_LISTED = 200
MAX_FOLDERS = 30
BYTES_PER_TOKEN = 4
# On a file system with coarse times, a file this new can change again without its stamp doing so.
SETTLED_SECONDS = 2


class File(TypedDict):
    path: str
    content: str
    tokens: int


class Listed(TypedDict):
    path: str
    tokens: int


class Folder(TypedDict):
    path: str
    files: int


@dataclass
class Summary:
    files: int = 0
    bytes: int = 0
    tokens: int = 0
    refreshed: int = 0
    binary: int = 0
    large: int = 0
    other: int = 0
    folders: list[Folder] = field(default_factory=list)
    listing: list[Listed] = field(default_factory=list)


class TooLarge(Exception):
    pass


def load(root: str, listed: str | None, kept: str) -> tuple[list[File], Summary]:
    try:
        os.makedirs(os.path.dirname(kept), exist_ok=True)
        return refresh(root, listed, kept)
    except (OSError, sqlite3.Error):
        # The copy is damaged, or has no room. This run does without it, and the next starts it anew.
        with contextlib.suppress(OSError):
            os.remove(kept)
        return refresh(root, listed, ":memory:")


def refresh(root: str, listed: str | None, kept: str) -> tuple[list[File], Summary]:
    files: list[File] = []
    summary = Summary()
    with contextlib.closing(sqlite3.connect(kept, timeout=60)) as db, db:
        # A binary file has no content.
        db.execute("CREATE TABLE IF NOT EXISTS files (path BLOB PRIMARY KEY, stamp TEXT, content TEXT)")
        stamps: dict[bytes, str] = dict(db.execute("SELECT path, stamp FROM files"))
        for path, info in walk(root, listed, summary):
            key, stamp = os.fsencode(path), f"{info.st_size} {info.st_mtime_ns} {info.st_ctime_ns}"
            row = None
            if stamps.pop(key, None) == stamp:
                row = db.execute("SELECT content FROM files WHERE path = ?", (key,)).fetchone()
            if row is None:
                if abs(time.time() - info.st_mtime) < SETTLED_SECONDS:
                    stamp = ""
                try:
                    row = (decode(read(os.path.join(root, path))),)
                except OSError:
                    summary.other += 1
                    continue
                db.execute("REPLACE INTO files VALUES (?, ?, ?)", (key, stamp, row[0]))
                summary.refreshed += row[0] is not None
            if row[0] is None:
                summary.binary += 1
                continue
            files.append(File(path=path, content=row[0], tokens=-(-len(row[0].encode()) // BYTES_PER_TOKEN)))
            summary.bytes += info.st_size
            if summary.bytes > MAX_PACK_BYTES:
                raise TooLarge("the workspace has more than 512 MiB of text; name a part of it with --workspace, or add to .gitignore")
        db.executemany("DELETE FROM files WHERE path = ?", [(gone,) for gone in stamps])

    files.sort(key=lambda file: file["path"])
    summary.files, summary.tokens = len(files), sum(file["tokens"] for file in files)
    tops = collections.Counter(file["path"].split("/")[0] for file in files if "/" in file["path"])
    summary.folders = [Folder(path=path, files=count) for path, count in tops.most_common(MAX_FOLDERS)]
    shallowest = heapq.nsmallest(MAX_LISTED, files, key=lambda file: file["path"].count("/"))
    summary.listing = [Listed(path=file["path"], tokens=file["tokens"]) for file in shallowest]
    return files, summary


def walk(root: str, listed: str | None, summary: Summary) -> Iterator[tuple[str, os.stat_result]]:
    """Gives the listed files that are regular and not too large."""
    paths = unhidden(root) if listed is None else map(os.fsdecode, base64.b64decode(listed).split(b"\0")[:-1])
    for path in paths:
        try:
            info = os.lstat(os.path.join(root, path))
        except OSError:
            info = None
        if info is None or not stat.S_ISREG(info.st_mode):
            summary.other += 1
        elif info.st_size > MAX_FILE_BYTES:
            summary.large += 1
        else:
            yield path, info


def unhidden(root: str) -> Iterator[str]:
    for folder, folders, names in os.walk(root):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (os.path.relpath(os.path.join(folder, name), root) for name in names if not name.startswith("."))


def read(path: str) -> bytes:
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK)) as file:
        return file.read(min(os.fstat(file.fileno()).st_size, MAX_FILE_BYTES))


def decode(data: bytes) -> str | None:
    """Gives the same text however the file was saved; None for a binary file."""
    wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    return None if "\0" in text else text.replace("\r\n", "\n")
