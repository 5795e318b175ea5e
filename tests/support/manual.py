"""Reads the README and the pages under docs/, and the commands that they describe."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest
import typer
from markdown_it import MarkdownIt

from reflexarc.control.cli import all_commands

ROOT = Path(__file__).parents[2]
PAGES = sorted([*ROOT.glob("docs/*.md"), ROOT / "README.md", ROOT / "CONTRIBUTING.md"])


def _with_subcommands(name, command):
    yield name, command
    for word, subcommand in getattr(command, "commands", {}).items():
        yield from _with_subcommands(f"{name} {word}", subcommand)


COMMANDS = dict(_with_subcommands("reflexarc", typer.main.get_command(all_commands())))


@dataclass(frozen=True)
class Block:
    language: str
    text: str
    line: int


@cache
def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text())


def blocks(page, *languages):
    fences = [token for token in tokens(page) if token.type == "fence"]
    return [Block(fence.info, fence.content, fence.map[0] + 2) for fence in fences if fence.info in languages]


def inline(page, *types):
    return [child for token in tokens(page) for child in token.children or () if child.type in types]


def code_spans(page):
    return [span.content for span in inline(page, "code_inline")]


def for_each(pages):
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)
