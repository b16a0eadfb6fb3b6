"""The docs' examples run as written, and their links lead somewhere."""

import re
import shlex
from pathlib import Path

import pytest
from support import ROOT

PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), ROOT / "tests/data/README.md"]


@pytest.mark.parametrize("page", ["tutorial", "python", "parts"])
def test_examples(page, engiopt):
    text = (ROOT / "docs" / f"{page}.md").read_text(encoding="utf-8")
    blocks = re.findall(r'^```(\w+)(?: title="(.+?)")?\n(.*?)^```', text, re.M | re.S)
    assert blocks
    for language, file, code in blocks:
        if file:
            Path(file).write_text(code)
        elif language == "python":
            exec(code, {})
        else:
            for program, *arguments in map(shlex.split, code.splitlines()):
                status, _, error = engiopt(*arguments)
                assert (program, status) == ("engiopt", 0), error
    for mentioned in re.findall(r"`((?:report|parts)/[\w/.-]+)`", text):
        assert Path(mentioned).exists()


def test_the_example_of_engibenchs_interface():
    text = (ROOT / "docs" / "engibench.md").read_text(encoding="utf-8")
    [code] = re.findall(r"^```python\n(.*?)^```", text, re.M | re.S)
    exec(code, names := {})
    assert names["design"].mean() == pytest.approx(0.3, abs=1e-3)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]


def test_ci_runs_the_readmes_test_command():
    [command] = re.findall(
        r"^pip install .* && pytest.*", (ROOT / "README.md").read_text("utf-8"), re.M
    )
    assert command in (ROOT / ".ci/run").read_text()
