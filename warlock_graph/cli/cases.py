"""Reads labelled messages from CSV, TSV or JSON Lines, as people and spreadsheets save them."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from warlock_graph.cli.terminal import Mistake

TEXT, INTENT = COLUMNS = ("text", "intent")
NO_INTENT = ("", "none", "null")
_DELIMITERS = ",;\t|"
_LINES_BEFORE_HEADER = 50
_SPACES_AFTER_QUOTE = re.compile(r'" +')


class _Row(NamedTuple):
    line: int
    text: Any
    label: Any


class _BadLine(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


def read_cases(path: Path, intents: Collection[str], encoding: str | None = None) -> list[tuple[Any, str | None]]:
    lines = _lines(path, encoding)
    try:
        cases = [(_message(row), _intent(row, intents)) for row in _rows(path, lines)]
    except _BadLine as problem:
        raise Mistake(f"{path}, {problem}") from None
    if not cases:
        raise Mistake(f"{path} has no cases. Add a row for each message, with its text and intent.")
    return cases


def _lines(path: Path, encoding: str | None) -> list[str]:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise Mistake(f"Cannot read {path}: {error.strerror}.") from error
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise Mistake(f"{path} is a workbook or an archive. Save its sheet as CSV.")
    try:
        text = data.decode(encoding or json.detect_encoding(data))
    except LookupError:
        raise Mistake(f"--encoding {encoding} is not known. Use a name such as cp1252 or utf-8.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        fix = "Save it as UTF-8, or name its encoding, as in --encoding cp1252."
        raise Mistake(f"{path}, line {line}: this is not {error.encoding.upper()} text. {fix}") from None
    # Files that were joined have a byte-order mark in the middle too.
    return [line.lstrip("\ufeff") for line in io.StringIO(text, newline=None)]


def _rows(path: Path, lines: list[str]) -> Iterator[_Row]:
    """The first line that is a header or a JSON object settles the format. Those above it are a title."""
    for start, line in enumerate(islice(lines, _LINES_BEFORE_HEADER)):
        if line.lstrip().startswith("{"):
            return _objects(lines, start)
        for delimiter in _DELIMITERS:
            with suppress(csv.Error):
                header = [*map(_folded, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), []))]
                if set(COLUMNS) <= set(header):
                    return _table(lines, start, delimiter, header)
    raise Mistake(f"{path} must be CSV or TSV with the columns text and intent, or JSON Lines with those keys.")


def _objects(lines: list[str], start: int) -> Iterator[_Row]:
    for number, line in enumerate(lines[start:], start + 1):
        if not line.strip():
            continue
        try:
            parsed = json.loads(line.strip(), strict=False)
        except (ValueError, RecursionError):
            raise _BadLine(number, "this is not valid JSON. Put one whole object on each line.") from None
        fields = {_folded(key): value for key, value in parsed.items()} if isinstance(parsed, dict) else {}
        if missing := [name for name in COLUMNS if name not in fields]:
            fix = 'Write {"text": ..., "intent": ...}, with null for a message that has no intent.'
            raise _BadLine(number, f"there is no {missing[0]!r}. {fix}")
        yield _Row(number, fields[TEXT], fields[INTENT])


def _table(lines: list[str], start: int, delimiter: str, header: list[str]) -> Iterator[_Row]:
    if twice := [name for name in COLUMNS if header.count(name) > 1]:
        raise _BadLine(start + 1, f"two columns are named {twice[0]!r}. Rename one.")
    text_at, intent_at = header.index(TEXT), header.index(INTENT)
    for number, cells in _records(lines, start + 1, delimiter):
        if not "".join(cells).strip() or [*map(_folded, cells)] == header:
            continue
        if "".join(cells[len(header) :]).strip():
            raise _BadLine(number, f"there are more cells than columns. Quote text that holds {delimiter!r}.")
        if len(cells) <= max(text_at, intent_at):
            fix = f"For a message that has no intent, write none after a {delimiter!r}."
            raise _BadLine(number, f"a cell is missing. {fix}")
        yield _Row(number, cells[text_at], cells[intent_at])


def _records(lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's cells, with the line that it starts on."""
    reader, first = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True), start
    try:
        for cells in reader:
            own = lines[first : start + reader.line_num]
            if any("\n" in cell for cell in cells):  # A stray quote would swallow the rows below it unnoticed.
                tidied = (_SPACES_AFTER_QUOTE.sub('"', line) for line in own)
                list(csv.reader(tidied, delimiter=delimiter, skipinitialspace=True, strict=True))
            yield first + 1, cells
            first += len(own)
    except csv.Error as error:
        fix = 'Close each quote, and write one inside quoted text as "".'
        raise _BadLine(first + 1, f"this row cannot be read ({error}). {fix}") from None


def _message(row: _Row) -> Any:
    text = row.text.strip() if isinstance(row.text, str) else row.text
    if text is None or text == "":
        raise _BadLine(row.line, "the text is empty. Fill it in, or remove the row.")
    return text


def _intent(row: _Row, intents: Collection[str]) -> str | None:
    if row.label is None:
        return None
    label = str(row.label).strip()
    matches = [label] if label in intents else [name for name in intents if _folded(name) == _folded(label)]
    if len(matches) == 1:
        return matches[0]
    if not matches and _folded(label) in NO_INTENT:
        return None
    fix = f"Use one of {', '.join(matches or intents)}, or leave it empty for a message that has no intent."
    raise _BadLine(row.line, f"{label[:80]!r} is not an intent. {fix}")


def _folded(name: str) -> str:
    return " ".join(name.casefold().split())
