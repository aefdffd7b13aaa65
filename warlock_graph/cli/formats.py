"""Finds the rows of a file of messages, whether it is a table, JSON, JSON Lines or Rasa's YAML."""

import csv
import json
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import yaml

_DELIMITERS = ",;\t|"
_LINES_BEFORE_HEADER = 50
_JSON = re.compile(r'\s*(\{|\[\s*($|[\[\]{"]))')
_RASA = re.compile(r"""\s*["']?nlu["']?\s*:(\s|$)""")
_RASA_ENTITY = re.compile(r"\[([^\[\]]+)\](?:\([^()]*\)|\{[^{}]*\}|\[\s*\{[^\[\]]*\])")
_RASA_NOT_MESSAGES = {"synonym", "regex", "lookup"}
_MARKDOWN_RULE = re.compile(r"\s*:?-+:?\s*")


class Row(NamedTuple):
    place: str
    """Such as "line 3"."""
    names: Sequence[str]
    values: Sequence[Any]
    """Fewer than the names, if the row stops short."""


class Unreadable(Exception):
    def __init__(self, place: str, problem: str) -> None:
        super().__init__(f"{place}: {problem}")


def folded(name: str) -> str:
    return " ".join(name.casefold().split())


def rows(lines: list[str], is_header: Callable[[Sequence[str], bool], bool]) -> Iterator[Row] | None:
    """The first line that is a header, JSON or `nlu:` settles the format. Those above it are a title.

    `is_header` is told whether a line above is as wide, so that this one may be a row of that table.
    """
    lines, widest = _unfenced(lines), dict.fromkeys(_DELIMITERS, 0)
    for start, line in enumerate(lines[:_LINES_BEFORE_HEADER]):
        if _RASA.match(line):
            break
        if _JSON.match(line):
            return _json(lines, start)
        for delimiter, header in _splits(line):
            if is_header(header, len(header) <= widest[delimiter]):
                # With one column, a comma is part of the message.
                return _table(lines, start, delimiter if len(header) > 1 else "\t", header)
            widest[delimiter] = max(widest[delimiter], sum(bool(cell.strip()) for cell in header))
    return _rasa("".join(lines)) if any(map(_RASA.match, lines)) else None


def likely_header(lines: list[str]) -> list[str]:
    """The cells of the first line that has several, to show when no header was recognised."""
    filled = [line for line in _unfenced(lines)[:_LINES_BEFORE_HEADER] if line.strip()]
    widest = [max((cells for _, cells in _splits(line)), key=len, default=[]) for line in filled]
    return next((cells for cells in widest if len(cells) > 1), widest[0] if widest else [])


def _splits(line: str) -> Iterator[tuple[str, list[str]]]:
    for delimiter in _DELIMITERS:
        with suppress(csv.Error):
            yield delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _unfenced(lines: list[str]) -> list[str]:
    """With a Markdown fence around the content blanked, so that lines keep their numbers."""
    fences = [number for number, line in enumerate(lines) if line.lstrip().startswith("```")]
    if len(fences) < 2 or "".join(lines[fences[-1] :]).strip() != "```":
        return lines
    return ["\n" if number in (fences[0], fences[-1]) else line for number, line in enumerate(lines)]


def _json(lines: list[str], start: int) -> Iterator[Row]:
    filled = [(number, line.strip()) for number, line in enumerate(lines[start:], start + 1) if line.strip()]
    try:
        whole = json.loads("".join(lines[start:]).strip(), strict=False)
    except json.JSONDecodeError as error:
        if filled[0][1].startswith("[") and error.msg != "Extra data":
            raise Unreadable(f"line {start + error.lineno}", f"this is not valid JSON ({error.msg}).") from None
        return (_json_row(f"line {number}", _json_line(number, line)) for number, line in filled)
    if isinstance(whole, list):
        return (_json_row(f"item {number}", item) for number, item in enumerate(whole, 1))
    return iter([_json_row(f"line {start + 1}", whole)])


def _json_line(number: int, line: str) -> Any:
    try:
        return json.loads(line, strict=False)
    except ValueError:
        raise Unreadable(f"line {number}", "this is not valid JSON. Put one whole object on each line.") from None


def _json_row(place: str, item: Any) -> Row:
    if isinstance(item, dict):
        return Row(place, list(item), list(item.values()))
    if isinstance(item, list) and len(item) != 2:
        raise Unreadable(place, f"this list has {len(item)} values. Write [text, intent], or an object.")
    return Row(place, ["text", "intent"], item) if isinstance(item, list) else Row(place, ["text"], [item])


def _table(lines: list[str], start: int, delimiter: str, header: list[str]) -> Iterator[Row]:
    names = [*map(folded, header)]
    for number, cells in _records(lines, start + 1, delimiter):
        filled = [cell for cell in cells if cell.strip()]
        is_rule = delimiter == "|" and all(map(_MARKDOWN_RULE.fullmatch, filled))
        if not filled or is_rule or [*map(folded, cells)] == names:
            continue
        if "".join(cells[len(header) :]).strip():
            raise Unreadable(
                f"line {number}", f"there are more cells than columns. Quote text that holds {delimiter!r}."
            )
        yield Row(f"line {number}", header, cells)


def _records(lines: list[str], start: int, delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's cells, with the line that it starts on."""
    padded_quote = re.compile(rf'" +(?=[{delimiter}\n]|$)')
    while start < len(lines):
        rest = (lines[number] for number in range(start, len(lines)))
        reader = csv.reader(rest, delimiter=delimiter, skipinitialspace=True)
        try:
            cells = next(reader)
            own = [padded_quote.sub('"', line) for line in lines[start : start + reader.line_num]]
            # The lenient reader would drop the quotes of `"Export" fails`, and let a stray one swallow rows.
            list(csv.reader(own, delimiter=delimiter, skipinitialspace=True, strict=True))
        except csv.Error as error:
            if delimiter != "\t" and lines[start].count('"') % 2:  # Only plain TSV may leave a quote open.
                fix = 'Close each quote, and write one inside quoted text as "".'
                raise Unreadable(f"line {start + 1}", f"this row cannot be read ({error}). {fix}") from None
            own = [lines[start]]
            cells = own[0].removesuffix("\n").split(delimiter)
        yield start + 1, cells
        start += len(own)


def _rasa(text: str) -> Iterator[Row]:
    # Nodes know their lines, and keep an intent that is named `yes` or `no` as text.
    try:
        documents = list(yaml.compose_all(text, yaml.BaseLoader))
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        raise Unreadable(
            f"line {mark.line + 1}" if mark else "its text", f"this is not valid YAML ({problem})."
        ) from None
    for section in (section for document in documents for section in _under(document, "nlu")):
        for block in section.value if isinstance(section, yaml.SequenceNode) else [section]:
            if any(_under(block, kind) for kind in _RASA_NOT_MESSAGES):
                continue
            intents, examples = _under(block, "intent"), _under(block, "examples")
            if len(intents) != 1 or not isinstance(intents[0], yaml.ScalarNode) or not examples:
                raise Unreadable(_place(block), "each entry under `nlu` needs one `intent`, and its `examples`.")
            for place, example in (each for listed in examples for each in _rasa_examples(listed)):
                yield Row(place, ["text", "intent"], [_RASA_ENTITY.sub(r"\1", example), intents[0].value])


def _rasa_examples(examples: yaml.Node) -> Iterator[tuple[str, str]]:
    fix = "Write `examples: |`, and under it `- ` and one message on each line."
    if isinstance(examples, yaml.SequenceNode):
        for item in examples.value:
            (text, *_) = _under(item, "text") or [item]
            if not isinstance(text, yaml.ScalarNode):
                raise Unreadable(_place(item), f"this example is not text. {fix}")
            yield _place(text), text.value
    elif not isinstance(examples, yaml.ScalarNode) or examples.style == ">":
        raise Unreadable(_place(examples), f"these examples are not a list. {fix}")
    else:
        for offset, line in enumerate(map(str.strip, examples.value.split("\n")), 1):
            place = _place(examples, offset if examples.style == "|" else 0)
            if line.startswith("-"):
                yield place, line[1:]
            elif line and not line.startswith("#"):
                raise Unreadable(place, f"this example does not start with a dash. {fix}")


def _under(node: yaml.Node, key: str) -> list[yaml.Node]:
    return [value for name, value in node.value if name.value == key] if isinstance(node, yaml.MappingNode) else []


def _place(node: yaml.Node, offset: int = 0) -> str:
    return f"line {node.start_mark.line + 1 + offset}"
