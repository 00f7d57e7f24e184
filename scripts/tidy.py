"""Runs clang-tidy on translation units in parallel, and skips those already found clean.

A clean result is remembered under a hash of all that could change it: the tool, its settings,
the flags, and the text of the unit and of what it includes. The hash does not depend on where
the checkout or the build folder is, so every clone on a machine shares one cache.
"""

import argparse
import contextlib
import functools
import hashlib
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, field
from pathlib import Path

TIDY = "clang-tidy-22"
SCAN_DEPS = "clang-scan-deps-22"
# clang-tidy defines this macro, so the scanner must too. Some of the warnings are GCC's alone.
CLANG_FLAGS = ["-D__clang_analyzer__", "-Wno-unknown-warning-option"]
STARTED = time.time()
ROOT = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "troupe" / "clang-tidy"


@dataclass
class Unit:
    path: Path
    commands: list[list[str]]
    #: The unit and all that it includes; empty if it cannot be preprocessed.
    inputs: set[Path] = field(default_factory=set)


def read_commands(build: Path) -> dict[Path, list[list[str]]]:
    """The arguments that compile each source file, without the output file and the precompiled
    header. Clang cannot read GCC's, and without it a missing include is an error."""
    commands = defaultdict(list)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        arguments = shlex.split(entry["command"])
        del arguments[arguments.index("-o") : arguments.index("-o") + 2]
        for index, argument in enumerate(arguments):
            if argument.endswith("/cmake_pch.hxx"):
                del arguments[index - 1 : index + 1]
                break
        commands[Path(entry["file"]).resolve()].append(arguments)
    return dict(commands)


def write_database(units: list[Unit], build: Path, database: Path) -> None:
    """Writes the units' commands as clang's tools read them."""
    # From this path the scanner finds clang's own headers, the ones that clang-tidy reads.
    clang = Path(shutil.which(TIDY) or TIDY).resolve().with_name("clang++")
    entries = [
        {
            "directory": str(build),
            "file": str(unit.path),
            "arguments": [str(clang), *command[1:], *CLANG_FLAGS],
        }
        for unit in units
        for command in unit.commands
    ]
    database.write_text(json.dumps(entries))


def find_inputs(units: list[Unit], build: Path, database: Path, jobs: int) -> None:
    flags = ["-format=experimental-full", "-j", str(jobs), f"-compilation-database={database}"]
    scan = subprocess.run([SCAN_DEPS, *flags], stdout=subprocess.PIPE, check=False)
    by_path = {unit.path: unit for unit in units}
    for scanned in json.loads(scan.stdout or "{}").get("translation-units", []):
        for command in scanned["commands"]:
            unit = by_path[Path(command["input-file"]).resolve()]
            unit.inputs.update(build / name for name in command["file-deps"])


@functools.cache
def content_hash(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@functools.cache
def tool_version() -> str:
    # The lines after the first name the machine's processor.
    return subprocess.check_output([TIDY, "--version"], text=True).splitlines()[0]


def clean_mark(unit: Unit, build: Path) -> Path:
    """The file whose presence says that the unit, as it stands, is clean."""
    folders = [folder for folder in unit.path.parents if folder.is_relative_to(ROOT)]
    settings = [file for folder in folders if (file := folder / ".clang-tidy").exists()]
    facts = ["\0".join(command) for command in unit.commands]
    facts += [f"{path} {content_hash(path)}" for path in [*settings, *unit.inputs]]
    portable = [fact.replace(str(build), "<build>").replace(str(ROOT), "<root>") for fact in facts]
    text = "\n".join([tool_version(), *sorted(portable)])
    return CACHE / hashlib.sha256(text.encode()).hexdigest()


def check(unit: Unit, build: Path, database: Path) -> tuple[bool, str]:
    """Whether the unit is clean, and what to print about it."""
    mark = clean_mark(unit, build)
    started = time.monotonic()
    command = [TIDY, "--quiet", "-p", str(database.parent), str(unit.path)]
    result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    heading = f"{unit.path.relative_to(ROOT)} ({time.monotonic() - started:.0f} s)"
    if result.returncode != 0:
        return False, f"{heading}\n{result.stdout}{result.stderr}"
    with contextlib.suppress(OSError):
        # A file that was edited meanwhile may not be the one that was checked.
        if unit.inputs and all(path.stat().st_mtime < STARTED for path in unit.inputs):
            CACHE.mkdir(parents=True, exist_ok=True)
            mark.touch()
    return True, heading


def check_all(units: list[Unit], build: Path, jobs: int) -> bool:
    passed = True
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(jobs) as pool:
        database = Path(folder, "compile_commands.json")
        write_database(units, build, database)
        find_inputs(units, build, database, jobs)
        stale = [unit for unit in units if not clean_mark(unit, build).exists()]
        # The time that a unit takes grows with the text that it includes.
        stale.sort(key=lambda unit: -sum(path.stat().st_size for path in unit.inputs))
        print(f"{len(units) - len(stale)} of {len(units)} units are known to be clean", flush=True)
        for done in as_completed(pool.submit(check, unit, build, database) for unit in stale):
            clean, report = done.result()
            passed &= clean
            print(report, flush=True)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("files", type=Path, nargs="+")
    arguments = parser.parse_args()
    build = arguments.build.resolve()
    commands = read_commands(build)
    has_cuda = any(path.suffix == ".cu" for path in commands)

    passed = True
    units = []
    for path in (file.resolve() for file in arguments.files):
        name = path.relative_to(ROOT)
        if path in commands:
            units.append(Unit(path, commands[path]))
        elif "cuda" in name.parts and not has_cuda:
            print(f"{name}: skipped, for want of the CUDA Toolkit")
        else:
            print(f"{name}: error: no CMake target compiles this file")
            passed = False

    passed &= check_all(units, build, arguments.jobs)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
