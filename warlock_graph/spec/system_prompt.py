"""System prompts with `{{name}}` slots."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from warlock_graph.errors import ConfigError
from warlock_graph.state.encoding import jsonable

_SLOT = re.compile(r"\{\{\s*(\w+)\s*\}\}")


@dataclass(frozen=True)
class SystemPrompt:
    """A prompt built from a persona and instructions. Each method returns a new prompt, so a base can be shared."""

    _persona: str = ""
    _instructions: tuple[str, ...] = ()

    def persona(self, text: str) -> "SystemPrompt":
        """Set who the model is. It always comes first."""
        return SystemPrompt(_text(text), self._instructions)

    def instruction(self, text: str) -> "SystemPrompt":
        """Add an instruction after the earlier ones."""
        return SystemPrompt(self._persona, (*self._instructions, _text(text)))

    def __str__(self) -> str:
        return "\n\n".join(part for part in (self._persona, *self._instructions) if part)


def _text(text: object) -> str:
    if not isinstance(text, str):
        raise ConfigError(f"A part of a SystemPrompt must be text, not {text!r}.")
    return text


def fill(prompt: str, values: Mapping[str, Any]) -> str:
    """Fill the slots in one pass, so that filled-in text is never expanded. A slot with no value stays as written."""
    return _SLOT.sub(lambda slot: as_text(values[slot[1]]) if slot[1] in values else slot[0], prompt)


def as_text(value: Any) -> str:
    """Text as it is, and anything else as compact JSON."""
    data = jsonable(value)
    return data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
