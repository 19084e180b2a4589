"""Run every sh and python block of the documentation, and check its links and generated parts.

Running this file as a script rewrites the generated parts.
"""

import os
import re
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import click
import pytest
from click.testing import CliRunner

import lowerpy
from lowerpy.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
# The README's set-up commands install lowerpy and run this very suite, so .ci/run is what runs
# them.
SET_UP = re.compile(r"^python3 -m venv .*\n", re.MULTILINE)
RUNNERS = {"sh": ["sh", "-ec"], "python": [sys.executable, "-c"]}


def page_id(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


def blocks(page):
    return [
        (language, textwrap.dedent(code))
        for _, language, code in BLOCK.findall(page.read_text("utf-8"))
    ]


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_code_blocks_run(page, tmp_path):
    for folder in ("models", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    environment = os.environ | {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    }
    for language, code in blocks(page):
        assert language not in ("", "bash", "shell", "console", "py"), (
            f"mark it sh, python or text:\n{code}"
        )
        if language in RUNNERS:
            command = [
                *RUNNERS[language],
                SET_UP.sub("", code) if page.name == "README.md" else code,
            ]
            ran = subprocess.run(
                command, cwd=tmp_path, env=environment, capture_output=True, text=True
            )
            assert ran.returncode == 0, f"{code}\n{ran.stdout}\n{ran.stderr}"


def prose(page):
    return BLOCK.sub("", page.read_text("utf-8"))


def links(page):
    """Each local link's file and anchor."""
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_links_lead_somewhere(page):
    for path, anchor in links(page):
        assert path.exists()
        assert not anchor or anchor in anchors(path), f"{path.name}#{anchor}"


def test_the_readme_links_to_every_page():
    linked = {path for path, _ in links(PAGES[0])}
    assert [page for page in PAGES[1:] if page.resolve() not in linked] == []


@pytest.mark.parametrize("command", main.list_commands(None))
def test_every_option_is_documented(command):
    words = set(re.findall(r"[\w-]+", " ".join(page.read_text("utf-8") for page in PAGES)))
    options = [x for x in main.get_command(None, command).params if isinstance(x, click.Option)]
    assert [x.opts for x in options if words.isdisjoint(x.opts + x.secondary_opts)] == []


def test_the_changelog_has_this_release():
    assert f"\n## {lowerpy.__version__}\n" in (ROOT / "CHANGELOG.md").read_text("utf-8")


def generated():
    """The current text of each page that holds the output of a command."""
    ops, passes = (
        CliRunner().invoke(main, [name], catch_exceptions=False).output
        for name in ("ops", "passes")
    )
    page = ROOT / "docs" / "passes.md"
    listed = BLOCK.sub(lambda _: f"```text\n{passes}```", page.read_text("utf-8"), count=1)
    return {ROOT / "docs" / "operators.md": ops, page: listed}


def test_generated_parts_are_current():
    stale = [page.name for page, text in generated().items() if page.read_text("utf-8") != text]
    assert not stale, "run `python tests/test_docs.py`"


if __name__ == "__main__":
    for page, text in generated().items():
        page.write_text(text, "utf-8")
