"""How each family of models writes tool calls, and a node on which a puppet plays each."""

import json
import os
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from support.nodes import ROOT
from support.puppets import Puppet

# The project's own templates are as strict as the families'. A folder of real ones can stand in.
TEMPLATES = Path(os.environ.get("TROUPE_TOOL_TEMPLATES", ROOT / "tests/data/tool_templates"))

PARAMETERS = {
    "type": "object",
    "properties": {"city": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["city", "days"],
}
WEATHER = {"name": "weather", "description": "Gives a forecast.", "parameters": PARAMETERS}
TOOLS = [{"type": "function", "function": each} for each in (WEATHER, {"name": "clock"})]
QUESTION = [{"role": "developer", "content": "Be brief."}, {"role": "user", "content": "Rain?"}]

# The arguments of the first call, in two tokens.
CITY, DAYS = '{"city": "Zürich"', ', "days": 2}'
ANSWER = ("It is", " sunny.")
THOUGHT = ("<think>", "\nLook it", " up.\n", "</think>", "\n\n")
# It can take the place of DAYS.
WRONG_DAYS = ', "days": "two"}'
# An object that begins as Llama's call does.
NAME_ALONE = ('{"name": "wea', 'ther"}')


@dataclass(frozen=True)
class Family:
    name: str
    # The tokens before and after the arguments of a call of `weather`.
    opening: tuple[str, ...]
    closing: tuple[str, ...]
    # Instead of `closing`, for a second call, of `clock`.
    closing_with_clock: tuple[str, ...]
    markers: tuple[str, ...] = ()
    special: tuple[str, ...] = ()

    @property
    def one_call(self) -> tuple[str, ...]:
        return (*self.opening, CITY, DAYS, *self.closing)

    @property
    def two_calls(self) -> tuple[str, ...]:
        return (*self.opening, CITY, DAYS, *self.closing_with_clock)

    @cached_property
    def puppet(self) -> Puppet:
        words = [*self.one_call, *self.two_calls, *ANSWER, *NAME_ALONE, WRONG_DAYS]
        words += THOUGHT if "<think>" in self.markers else ()
        return Puppet(words, self.markers, self.special)

    def request(self, line: tuple[str, ...], **options: object) -> dict[str, Any]:
        """A chat with tools, which the puppet answers with `line` as far as it is allowed to."""
        fields = {"model": self.name, "messages": QUESTION, "tools": TOOLS}
        return {**fields, **self.puppet.says(line), **options}


def hermes(name: str, *markers: str) -> Family:
    closing = ("}\n", "</tool_call>")
    clock = ("\n<tool_", 'call>\n{"name": "clock", "arguments": {}}\n</tool_call>')
    opening = ("<tool_call>", '\n{"name": "wea', 'ther", "arguments": ')
    return Family(name, opening, closing, closing + clock, markers)


FAMILIES = {
    family.name: family
    for family in (
        hermes("qwen2", "<tool_call>", "</tool_call>"),
        hermes("qwen3", "<tool_call>", "</tool_call>", "<think>", "</think>"),
        hermes("toolless"),
        Family(
            "llama3",
            ("<|python_tag|>", '{"name": "wea', 'ther", "parameters": '),
            ("}",),
            ("}; ", '{"name": "clock", "parameters": {}}'),
            special=("<|python_tag|>",),
        ),
        Family(
            "mistral_list",
            ("[TOOL_CALLS]", '[{"name": "wea', 'ther", "arguments": '),
            ("}]",),
            ("}, ", '{"name": "clock", "arguments": {}}]'),
            special=("[TOOL_CALLS]",),
        ),
        Family(
            "mistral_named",
            ("[TOOL_CALLS]", "wea", "ther", "[ARGS]"),
            (),
            ("[TOOL_CALLS]clock", "[ARGS]{}"),
            special=("[TOOL_CALLS]", "[CALL_ID]", "[ARGS]"),
        ),
    )
}


def write_families_config(folder: Path) -> Path:
    """A configuration that serves each family's puppet under the family's name."""
    services = []
    for name, family in FAMILIES.items():
        source = family.puppet.write(folder / name, (TEMPLATES / f"{name}.jinja").read_text())
        services.append({"source": str(source), "alias": name})
    (folder / "families.json").write_text(json.dumps({"services": services}))
    return folder / "families.json"
