"""Git's ignore rules, for images that have no git."""

from __future__ import annotations

import fnmatch
import re
from typing import NamedTuple

CLASSES = {
    "alnum": "a-zA-Z0-9", "alpha": "a-zA-Z", "blank": " \t", "digit": "0-9",
    "lower": "a-z", "space": " \t\r\n", "upper": "A-Z", "xdigit": "0-9a-fA-F",
}
TOKEN = re.compile(r"\\(.)|\[([!^]?)(\]?(?:\[:[a-z]+:\]|\\.|[^\]\\])*)\]")


class Rule(NamedTuple):
    negated: bool
    folders_only: bool
    # How deep the ignore file's folder is; None for a pattern that matches a name at any depth.
    depth: int | None
    # One for each part of a path; None stands for **.
    parts: list[re.Pattern[str] | None]

    def matches(self, path: list[str]) -> bool:
        if self.depth is None:
            return self.parts[0].match(path[-1]) is not None
        # The places in the path that the parts so far can have reached.
        reached = {self.depth}
        for part in self.parts:
            if part is None:
                reached = set(range(min(reached), len(path) + 1))
            else:
                reached = {at + 1 for at in reached if at < len(path) and part.match(path[at])}
            if not reached:
                return False
        return len(path) in reached


def parse(text: str, depth: int) -> list[Rule]:
    """Reads the ignore file of a folder that is `depth` levels down."""
    rules = []
    for line in text.replace("\r\n", "\n").split("\n"):
        pattern = line.rstrip(" ")
        if pattern.endswith("\\") and pattern != line:
            pattern += " "
        if pattern.startswith("#"):
            continue
        negated, folders_only = pattern.startswith("!"), pattern.endswith("/")
        pattern = pattern.removeprefix("!").removesuffix("/")
        if "/" in pattern:
            # A ** at the end matches what is in a folder, and not the folder.
            parts = (pattern + "/*" if pattern.endswith("/**") else pattern).removeprefix("/").split("/")
            rules.append(Rule(negated, folders_only, depth, [None if part == "**" else glob(part) for part in parts]))
        elif pattern:
            rules.append(Rule(negated, folders_only, None, [glob(pattern)]))
    return rules


def glob(part: str) -> re.Pattern[str]:
    """Goes by way of fnmatch, whose expressions cannot take exponential time."""

    def respell(token: re.Match[str]) -> str:
        escaped, negation, members = token.groups()
        if escaped is not None:
            return f"[{escaped}]" if escaped in "*?[" else escaped
        members = re.sub(r"\[:([a-z]+):\]|\\(.)", lambda found: found[2] or CLASSES.get(found[1], ""), members)
        return f"[{'!' if negation else ''}{members}]"

    return re.compile(fnmatch.translate(TOKEN.sub(respell, part)))


def is_ignored(rules: list[Rule], path: list[str], is_folder: bool) -> bool:
    for rule in reversed(rules):
        if (is_folder or not rule.folders_only) and rule.matches(path):
            return not rule.negated
    return False
