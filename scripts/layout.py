"""Checks that the product's includes keep to the order of its folders.

Each folder's CMakeLists.txt states that order, in the USES of its troupe_folder() call.
"""

import argparse
import graphlib
import os
import re
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeVar

SOURCE_SUFFIXES = {".cpp", ".hpp", ".h", ".cu", ".cuh"}
WITHOUT_CAF = {"base", "config", "net", "text", "gpu", "model", "api"}
PUBLIC = "include"
LIBRARY = Path("runtime/library")
PUBLIC_ERRORS = Path("base/errors.hpp")

Item = TypeVar("Item")
#: What each source file includes. The project's own files are named from its root.
Includes = dict[Path, list[Path]]


def read_uses(root: Path) -> dict[str, list[str]]:
    uses = {}
    for file in root.glob("*/CMakeLists.txt"):
        if call := re.search(r"troupe_folder\(([^)]*)", re.sub("#.*", "", file.read_text())):
            named = re.search(r"\bUSES((\s+[a-z_]+)+)", call[1])
            uses[file.parent.name] = named[1].split() if named else []
    return uses


def read_includes(root: Path, file: Path) -> Iterator[Path]:
    text = (root / file).read_text()
    for mark, name in re.findall(r'^\s*#\s*include\s*(["<])(.+?)[">]', text, re.MULTILINE):
        is_beside = mark == '"' and (root / file.parent / name).is_file()
        yield Path(os.path.normpath(file.parent / name if is_beside else name))


def reached(start: Item, edges: Mapping[Item, list[Item]]) -> dict[Item, list[Item]]:
    """All that can be reached from `start`, each with a shortest way there."""
    ways, queue = {start: [start]}, [start]
    for item in queue:
        for following in edges.get(item, []):
            if following not in ways:
                ways[following] = [*ways[item], following]
                queue.append(following)
    return ways


def order_faults(root: Path, includes: Includes, uses: dict[str, list[str]]) -> Iterator[str]:
    for file, headers in includes.items():
        folder = file.parts[0]
        for header in headers:
            other = header.parts[0]
            if other == folder or not (root / header).is_file():
                continue
            if folder == PUBLIC:
                if header != PUBLIC_ERRORS:
                    yield f"{file} includes {header}: the public API may use only {PUBLIC_ERRORS}"
            elif other == PUBLIC:
                if not file.is_relative_to(LIBRARY):
                    yield f"{file} includes {header}: only {LIBRARY} may use the public API"
            elif other not in reached(folder, uses):
                yield f"{file} includes {header}: {folder} does not use {other}"


def cycle_faults(includes: Includes) -> Iterator[str]:
    # For each part of actors/, the other parts that it includes, each with an example.
    examples: dict[str, dict[str, str]] = defaultdict(dict)
    for file, headers in includes.items():
        for header in headers:
            if file.parts[0] == header.parts[0] == "actors" and file.parts[1] != header.parts[1]:
                examples[file.parts[1]][header.parts[1]] = f"{file} includes {header}"
    try:
        graphlib.TopologicalSorter(examples).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        steps = [examples[user][used] for used, user in zip(cycle, cycle[1:], strict=False)]
        yield "the actors' folders form a cycle: " + "; ".join(steps)


def caf_faults(includes: Includes) -> Iterator[str]:
    for file in includes:
        if file.parts[0] in WITHOUT_CAF:
            ways = [way for end, way in reached(file, includes).items() if end.parts[0] == "caf"]
            if ways:
                yield f"{' includes '.join(map(str, ways[0]))}: {file.parts[0]} may not use CAF"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", type=Path, nargs="?", default=Path(__file__).resolve().parents[1])
    root = parser.parse_args().root
    uses = read_uses(root)
    found = [file for folder in [*uses, PUBLIC] for file in (root / folder).rglob("*")]
    files = sorted(file.relative_to(root) for file in found if file.suffix in SOURCE_SUFFIXES)
    includes = {file: list(read_includes(root, file)) for file in files}
    faults = [*order_faults(root, includes, uses), *cycle_faults(includes), *caf_faults(includes)]
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
