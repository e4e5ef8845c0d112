"""The manual agrees with the code, and its links lead somewhere."""

import re
import runpy
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/*.md"))]
GENERATOR = runpy.run_path(str(ROOT / "docs/generate_reference.py"))
OF_OTHER_PROGRAMS = {"--nproc-per-node", "--shm-size", "--no-deps", "--help"}
OF_OTHER_PROGRAMS |= {"--seeds", "--sources", "--sweep"}  # the benchmarks' options


def tokens(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    inline = [child for token in tokens(page) for child in token.children or ()]
    found = [each.attrGet("href") or each.attrGet("src") for each in inline]
    return [link for link in found if link and not link.startswith(("http://", "https://"))]


def anchors(page):
    parsed = tokens(page)
    starts = [number for number, token in enumerate(parsed) if token.type == "heading_open"]
    return {GENERATOR["anchor"](parsed[number + 1].content) for number in starts}


def test_the_reference_is_up_to_date():
    committed = GENERATOR["PAGE"].read_text(encoding="utf-8")
    assert committed == GENERATOR["page"](), "Run make docs."


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_relative_link_and_anchor_resolves(page):
    broken = []
    for link in {*links(page)}:
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert not broken


def test_the_readme_links_to_every_page():
    linked = {ROOT / link.partition("#")[0] for link in links(ROOT / "README.md")}
    assert not {*ROOT.glob("docs/*.md")} - linked


def test_every_option_that_the_guides_name_exists():
    def options(page):
        return {*re.findall(r"(?<![\w#-])--[a-z][a-z0-9-]*", page.read_text(encoding="utf-8"))}

    others = ("CHANGELOG.md", "results.md", "speed.md")  # which name old or benchmarks' options
    named = {option for page in PAGES if page.name not in others for option in options(page)}
    assert not named - options(GENERATOR["PAGE"]) - OF_OTHER_PROGRAMS
