"""What the docs quote of a file, or of a command's output, is there."""

import re
import shlex

import pytest
from click.testing import CliRunner
from running import ROOT

from codegen.cli import main

QUOTED = re.compile(r"```\w+\n(?:#|//) (in|from codegen) (.+)\n((?s:.*?))```")
PAGES = ("README.md", "docs/architecture.md", "docs/attention.md")
EXCERPTS = [found for page in PAGES for found in QUOTED.findall((ROOT / page).read_text())]


def without_indents(text):
    return "\n".join(line.strip() for line in text.splitlines())


def test_the_pages_have_excerpts():
    assert len(EXCERPTS) == 9


@pytest.mark.parametrize(("kind", "source", "text"), EXCERPTS, ids=[source for _, source, _ in EXCERPTS])
def test_an_excerpt_is_true(kind, source, text, monkeypatch):
    monkeypatch.chdir(ROOT)
    whole = (ROOT / source).read_text() if kind == "in" else CliRunner().invoke(main, shlex.split(source)).output
    assert without_indents(text) in without_indents(whole)
