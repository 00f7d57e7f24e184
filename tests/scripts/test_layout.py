"""scripts/layout.py, on a small tree in which each fault is planted."""

import subprocess
import sys

import pytest
from support.nodes import ROOT

SOUND = {
    "base/CMakeLists.txt": "troupe_folder(LINK Boost::json)",
    "base/errors.hpp": "#include <string>",
    "base/log.hpp": "",
    "messages/CMakeLists.txt": "troupe_folder(USES base)",
    "messages/interfaces.hpp": "#include <caf/typed_actor.hpp>",
    "text/CMakeLists.txt": "# troupe_folder(USES actors)\ntroupe_folder(USES messages LINK gpu)",
    "text/card.hpp": '#include "base/log.hpp"',
    "gpu/CMakeLists.txt": "troupe_folder(USES base)",
    "gpu/backend.hpp": "",
    "actors/CMakeLists.txt": "troupe_folder(LINK CAF::io\n  USES gpu\n  text CAF node/node.cpp)",
    "actors/hosting.hpp": '#include "messages/interfaces.hpp"',
    "actors/node/node.hpp": '#include "actors/link/link.hpp"\n#include "text/card.hpp"',
    "actors/link/link.hpp": '#include "actors/hosting.hpp"\n#include "actors/link/wire/wire.hpp"',
    "actors/link/wire/wire.hpp": "",
    "runtime/CMakeLists.txt": "troupe_folder(USES actors)",
    "runtime/library/node.cpp": '#include "include/troupe/node.hpp"',
    "include/troupe/errors.hpp": '#include "../../base/errors.hpp"',
    "include/troupe/node.hpp": '#include "errors.hpp"',
    "tests/mock.hpp": '#include "actors/node/node.hpp"',
}


def check(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    command = [sys.executable, ROOT / "scripts/layout.py", root]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True)


def test_a_sound_tree_passes(tmp_path):
    ended = check(tmp_path, SOUND)
    assert (ended.returncode, ended.stdout) == (0, "")


@pytest.mark.parametrize(
    ("file", "header", "complaint"),
    [
        ("base/log.cpp", '"text/card.hpp"', "base does not use text"),
        ("base/log.cpp", "<text/card.hpp>", "base does not use text"),
        ("gpu/cuda/rows.cu", '"../../text/card.hpp"', "gpu does not use text"),
        ("text/card.cpp", '"gpu/backend.hpp"', "text does not use gpu"),
        ("runtime/serve.cpp", '"tests/mock.hpp"', "runtime does not use tests"),
        ("runtime/serve.cpp", '"include/troupe/node.hpp"', "only runtime/library may"),
        ("include/troupe/calls.hpp", '"../../base/log.hpp"', "may use only base/errors.hpp"),
        ("actors/link/wire/wire.cpp", '"actors/node/node.hpp"', "form a cycle"),
        ("actors/hosting.hpp", '"actors/node/node.hpp"', "form a cycle"),
        ("gpu/backend.cpp", "<caf/send.hpp>", "gpu may not use CAF"),
        ("text/card.cpp", '"messages/interfaces.hpp"', "text may not use CAF"),
    ],
)
def test_a_planted_include_is_named(tmp_path, file, header, complaint):
    ended = check(tmp_path, SOUND | {file: f"#include {header}"})
    (fault,) = ended.stdout.splitlines()
    assert ended.returncode == 1 and f"{file} includes" in fault and complaint in fault
