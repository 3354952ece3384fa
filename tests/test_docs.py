"""Every example in the manual runs, and prints what its comments say."""

import pkgutil
import re
import runpy
import shlex
from pathlib import Path

import pytest

import causal_rl as crl
from causal_rl.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "examples/README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def label(page):
    return str(page.relative_to(ROOT))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=label)
def test_python_examples_print_what_they_claim(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks(page, "python"))
    exec(compile(code, page.name, "exec"), {"__name__": "__main__"})
    assert capsys.readouterr().out.splitlines() == re.findall(r"^print\(.*\)  # (.*)$", code, re.M)


@pytest.mark.parametrize(
    "command",
    [
        command
        for page in PAGES
        for block in blocks(page, "console")
        for command in re.findall(r"\$ causal-rl (.*)", block)
    ],
)
def test_commands_run(command, capsys, monkeypatch):
    monkeypatch.chdir(ROOT)
    main(shlex.split(command))
    assert capsys.readouterr().out.strip()


@pytest.mark.parametrize("script", sorted((ROOT / "examples").glob("*.py")), ids=lambda script: script.name)
def test_example_scripts_run(script, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(script), run_name="__main__")
    assert capsys.readouterr().out.strip()


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text(encoding="utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_export_is_in_the_manual():
    manual = "\n".join(page.read_text(encoding="utf-8") for page in PAGES if page.name != "api.md")
    assert [name for name in crl.__all__ if not re.search(rf"(`|crl\.){name}\b", manual)] == []


def test_the_api_reference_lists_every_export_and_only_what_exists():
    listed = set(re.findall(r"^- `causal_rl\.([\w.]+)`", (ROOT / "docs/api.md").read_text(encoding="utf-8"), re.M))
    assert {*crl.__all__, *(f"envs.{name}" for name in crl.envs.__all__)} - listed == {"envs"}
    assert [name for name in listed - {"ALWAYS"} if not pkgutil.resolve_name(f"causal_rl.{name}").__doc__] == []


def test_every_example_is_in_the_index():
    listed = re.findall(r"^\| \[(\w+\.py)\]", (ROOT / "examples/README.md").read_text(encoding="utf-8"), re.M)
    assert sorted(listed) == sorted(script.name for script in (ROOT / "examples").glob("*.py"))
