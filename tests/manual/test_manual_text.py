"""What the pages link to, name and tell a reader to type is there. A new page is covered by itself."""

import ast
import json
import pkgutil
import re
import shlex
import tomllib
from pathlib import Path

import pytest
from manual import COMMANDS, PAGES, ROOT, blocks, code_spans, for_each, inline, tokens

from reflexarc.control.library.admission import Admission, host_settings_path
from reflexarc.control.robot_file import read_robot_file
from reflexarc.drivers.profile import Profile

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Where a command begins a line, or follows a prompt, a pipe, an ssh host or a path.
COMMAND_LINE = re.compile(r"(?:^ *|\$ +|\| |ssh \S+ |bin/)(reflexarc [^|#\n]+)", re.MULTILINE)
FOLDERS = ("bench/", "control/", "docs/", "drivers/", "examples/", "reflex_engine/", "src/", "tests/", "units/")


def links(page):
    targets = [link.attrs.get("href") or link.attrs["src"] for link in inline(page, "link_open", "image")]
    return [target.partition("#")[::2] for target in targets if "://" not in target]


def anchors(page):
    titles = [tokens(page)[at + 1].content for at, token in enumerate(tokens(page)) if token.type == "heading_open"]
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


def split_command(line):
    """The command, and the words after its name."""
    name, *words = shlex.split(line.replace("\\\n", " "))
    while words and hasattr(COMMANDS[name], "commands") and re.fullmatch("[a-z]+", words[0]):
        name += f" {words.pop(0)}"
        assert name in COMMANDS, line
    return COMMANDS[name], words


def parse(line):
    command, words = split_command(line)
    if "--help" not in words:
        command.make_context(line, words)


def options(*commands):
    return {"--help", *(option for command in commands for parameter in command.params for option in parameter.opts)}


def test_the_readme_links_to_every_page():
    linked = {ROOT / file for file, _ in links(ROOT / "README.md")}
    assert set(PAGES) - linked == {ROOT / "README.md"}


@for_each(PAGES)
def test_links_lead_to_files_and_headings(page):
    for file, anchor in links(page):
        target = page.parent / (file or page.name)
        assert target.exists(), file
        assert not anchor or anchor in anchors(target), f"{file}#{anchor}"


@for_each(PAGES)
def test_the_paths_and_extras_that_it_names_exist(page):
    paths = [span for span in code_spans(page) if span.startswith(FOLDERS) and re.fullmatch(r"[a-z0-9_/.]+", span)]
    assert [path for path in paths if not (ROOT / path).exists()] == []
    extras = {extra for named in re.findall(r'"\.\[([\w,]+)\]"', page.read_text()) for extra in named.split(",")}
    assert extras <= PROJECT["optional-dependencies"].keys()


@for_each(PAGES)
def test_the_python_names_in_its_sentences_exist(page):
    for span in code_spans(page):
        for name in re.findall(r"(?<![\w/])reflexarc(?:\.\w+)+", span):
            assert pkgutil.resolve_name(name)


def test_the_pages_that_the_source_names_exist():
    sources = [file for folder in ROOT.glob("src/reflexarc/*/") for file in folder.rglob("*.py")]
    named = {page for source in sources for page in re.findall(r"docs/[\w-]+\.md", source.read_text())}
    assert named
    assert {ROOT / page for page in named} <= set(PAGES)


@for_each(PAGES)
def test_command_lines_parse(page):
    for block in blocks(page, "sh", "ini"):
        for line in COMMAND_LINE.findall(block.text.replace("\\\n", " ")):
            parse(line)


@for_each(PAGES)
def test_the_commands_and_options_in_its_sentences_exist(page):
    for span in code_spans(page):
        named = set(re.findall(r"--[a-z][a-z-]*", span))
        if span.startswith("reflexarc "):
            assert named <= options(split_command(span)[0]), span
        elif span.startswith("--"):
            assert named <= options(*COMMANDS.values()), span


@pytest.mark.parametrize("example", sorted(ROOT.glob("examples/*.py")), ids=lambda example: example.name)
def test_an_example_says_how_to_run_it_and_a_test_does(example):
    told = ast.get_docstring(ast.parse(example.read_text()))
    assert f"examples/{example.name}" in told
    for line in COMMAND_LINE.findall(told):
        parse(line)
    assert any(example.name in test.read_text() for test in ROOT.glob("tests/**/test_*.py"))


@for_each([page for page in PAGES if blocks(page, "toml", "json")])
def test_settings_are_taken_by_what_reads_them(page, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    for block in blocks(page, "json"):
        if "state" in (described := json.loads(block.text)):
            assert Profile.from_description(described).state
    for block in blocks(page, "toml"):
        tables = tomllib.loads(block.text)
        for named in re.findall(r'"([\w~/]+\.py)\b', block.text):
            _create(tmp_path / Path(named).expanduser(), "from reflexarc.control.library.rover import *")
        if "devices" in tables:
            assert len(read_robot_file(_create(tmp_path / "robot.toml", block.text)).devices) == len(tables["devices"])
        elif "learning" in tables:
            _create(host_settings_path(), block.text)
            assert Admission.of_host().level == tables["learning"]["admission"]


def _create(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path
