"""The manual's examples run, a page at a time, and so do the example programs."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import evojax_es as es
from evojax_es.cli import main
from evojax_es.core.algorithm import catalogue

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_python_examples(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(page, "python"):
        exec(block, names)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    return [line for line in lines if line.startswith("evojax-es ")]


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.name)
def test_commands(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    for line in commands(page):
        assert main(shlex.split(line, comments=True)[1:]) == 0, line


@pytest.mark.parametrize("program", sorted(ROOT.glob("examples/*.py")), ids=lambda program: program.name)
def test_example_programs(program, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(program), run_name="__main__")
    assert capsys.readouterr().out


def test_every_public_name_and_field_is_in_the_manual():
    manual = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    names = [*es.__all__, *es.problems.__all__, *es.plots.__all__, *es.som.__all__]
    names += [name for kind in catalogue().values() for name in vars(kind())]
    for module in (es.mutation, es.recombination, es.selection, es.mating, es.pareto, es.gray, es.schema):
        names += [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
    public = [name for name in names if not name.startswith(("_", "check_"))]
    assert [name for name in public if not re.search(rf"\b{name}\b", manual)] == []


def test_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page.name, file)
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.M) if anchor else [""]
            assert anchor in [heading.lower().replace(" ", "-") for heading in headings], (page.name, anchor)
