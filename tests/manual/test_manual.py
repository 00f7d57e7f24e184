"""The manual: its links lead somewhere, and it shows every flag and route."""

import re
from collections import Counter
from pathlib import Path

import pytest
from support.nodes import ROOT, run_troupe

PAGES = sorted((ROOT / "docs").glob("*.md"))
INDEX = ROOT / "docs/README.md"
DOCUMENTS = [ROOT / "README.md", ROOT / "CHANGELOG.md", ROOT / "CONTRIBUTING.md", *PAGES]


def prose_of(page: Path) -> str:
    """The page without its code blocks, whose comments and lambdas look like headings and links."""
    return re.sub(r"^ *```.*?^ *```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)


def links_of(page: Path) -> list[tuple[Path, str]]:
    """The file and the anchor, which may be empty, of each relative link and image."""
    text = re.sub(r"`[^`]*`", "", prose_of(page))
    links = re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", text)
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in links]


def anchors_of(page: Path) -> set[str]:
    """The anchors that GitHub gives to the page's headings. It numbers those that repeat."""
    headings = re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    counts = Counter(re.sub(r"[^\w -]", "", text).lower().replace(" ", "-") for text in headings)
    return {f"{name}-{n}" if n else name for name, count in counts.items() for n in range(count)}


def flags_of(command: str) -> set[str]:
    usage = run_troupe(command, "--help").stdout
    flags = set(re.findall(r"^  (?:-\w,)?(--[\w-]+)", usage, re.MULTILINE))
    assert "--help" in flags, usage
    return flags - {"--help"}


@pytest.mark.parametrize("page", DOCUMENTS, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links_of(page)
        if not file.exists() or (anchor and anchor not in anchors_of(file))
    ]
    assert broken == []


def test_the_index_lists_every_page():
    listed = {INDEX} | {file for file, _ in links_of(INDEX)}
    assert [page.name for page in PAGES if page not in listed] == []


def test_each_command_has_a_page_with_all_its_flags():
    """Commands share flags such as --json, so a mention on just any page would prove little."""
    listing = run_troupe("--help").stdout.partition("Subcommands:")[2]
    commands = re.findall(r"^  (\w[\w-]*)", listing, re.MULTILINE)
    assert "serve" in commands
    texts = [page.read_text() for page in PAGES]
    for command in commands:
        flags = flags_of(command)
        about = [text for text in texts if f"troupe {command}" in text]
        assert about, f"No page mentions troupe {command}."
        missing = min((flags - set(re.findall(r"--[\w-]+", text)) for text in about), key=len)
        assert not missing, f"The fullest page on troupe {command} lacks {sorted(missing)}."


def test_the_configuration_page_has_exactly_the_flags_of_serve():
    page = (ROOT / "docs/configuration.md").read_text()
    assert set(re.findall(r"`(--[\w-]+)`", page)) == flags_of("serve")


def test_the_manual_has_every_route():
    rows = re.findall(r'\{"([A-Z]+)",\s*"(/[^"]*)",', (ROOT / "api/routes.cpp").read_text())
    assert len(rows) >= 10
    # The manual writes the placeholder in "/v1/models/{name}" as NAME.
    routes = [method + " " + re.sub(r"\{\w+\}", "NAME", path) for method, path in rows]
    manual = "".join(page.read_text() for page in PAGES)
    assert [route for route in routes if f"`{route}`" not in manual] == []
