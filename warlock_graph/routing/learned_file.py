"""The file of learned labels: JSON Lines in UTF-8, each line `{"text": ..., "intent": ... or null}`."""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Mapping
from enum import Enum
from pathlib import Path
from typing import Any

from warlock_graph.errors import ConfigError

Pair = tuple[str, str | None]

_LINE = 'Write {"text": "...", "intent": "..."} on one line, with null for a message that has no intent.'


def read_learned(path: Path) -> list[Pair]:
    return [pair for pair, _ in _lines(path)]


def _lines(path: Path) -> list[tuple[Pair, Any]]:
    """Each line's pair, and all that the line holds."""
    try:
        lines = path.read_bytes().splitlines()
    except OSError as error:
        raise ConfigError(f"Cannot read the learned file {path}: {error.strerror}.") from error
    pairs = []
    for number, line in enumerate(lines, 1):
        try:
            if text := line.decode("utf-8-sig").strip():
                pairs.append((as_pair(item := json.loads(text)), item))
        except UnicodeDecodeError:
            raise ConfigError(f"{path}, line {number}: this is not UTF-8 text. Save the file as UTF-8.") from None
        except (json.JSONDecodeError, RecursionError):
            raise ConfigError(f"{path}, line {number}: this is not valid JSON. {_LINE}") from None
        except ValueError as problem:
            raise ConfigError(f"{path}, line {number}: {problem}. {_LINE}") from None
    return pairs


def as_pair(item: Any) -> Pair:
    """Raises ValueError, saying what is wrong."""
    if isinstance(item, Mapping):
        if missing := [key for key in ("text", "intent") if key not in item]:
            raise ValueError(f"there is no {missing[0]!r}")
        item = item["text"], item["intent"]
    if not isinstance(item, tuple | list) or len(item) != 2:
        raise ValueError("this is not a text with its intent")
    text, intent = item[0], item[1].value if isinstance(item[1], Enum) else item[1]
    if not isinstance(text, str) or not text.strip():
        raise ValueError("the text is empty, or is not a string")
    if not isinstance(intent, str | None):
        raise ValueError("the intent is not a name")
    return text, intent


def write_learned(path: Path, pairs: Iterable[Pair]) -> None:
    """Replace the file whole, or leave it as it was. Other keys that someone added to a line are kept."""
    path = path.resolve()
    added = {text: item for (text, _), item in (_lines(path) if path.exists() else ()) if isinstance(item, dict)}
    items = ({**added.get(text, {}), "text": text, "intent": intent} for text, intent in pairs)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".") as scratch:
        draft = Path(scratch, path.name)
        # A lone surrogate comes out as its JSON escape.
        with draft.open("w", encoding="utf-8", errors="backslashreplace", newline="\n") as file:
            file.writelines(json.dumps(item, ensure_ascii=False) + "\n" for item in items)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        draft.replace(path)
