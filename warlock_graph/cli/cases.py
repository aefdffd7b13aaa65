"""Reads messages and their labels from a file, as data sets are published and as people and spreadsheets save them."""

import io
import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Option

from warlock_graph.cli.formats import Row, Unreadable, folded, likely_header, rows
from warlock_graph.cli.terminal import Mistake

T = TypeVar("T")

TextColumn = Annotated[str | None, Option(metavar="NAME", help="The column or key that holds the message.")]
IntentColumn = Annotated[str | None, Option(metavar="NAME", help="The column or key that holds the label.")]
NoIntent = Annotated[list[str] | None, Option(metavar="LABEL", help="A label that means no intent. May be repeated.")]
Encoding = Annotated[str | None, Option(metavar="NAME", help="The file's encoding, if not Unicode.")]

# The names that a column goes by. One from an earlier group wins; two from the same group are ambiguous.
TEXT_NAMES = (
    ("text",),
    ("sentence", "utterance", "utt", "message", "query", "question", "input", "instruction", "example", "phrase"),
)
INTENT_NAMES = (("intent",), ("intent_name", "label_text", "label_name"), ("label", "category", "class"))
NO_INTENT = ("", "none", "null", "oos", "out_of_scope", "no_nodes_detected")


@dataclass(frozen=True)
class _Column:
    holds: str
    names: Sequence[Sequence[str]]

    @classmethod
    def named(cls, holds: str, chosen: str | None, usual: Sequence[Sequence[str]], or_usual: bool = False) -> "_Column":
        return cls(holds, usual if chosen is None else [[_key(chosen)], *(usual if or_usual else ())])

    def positions(self, names: Sequence[str]) -> list[int]:
        found = ([at for at, name in enumerate(names) if _key(name) in group] for group in self.names)
        return next(filter(None, found), [])

    def of(self, row: Row) -> Any:
        positions, fix = self.positions(row.names), f"Name the one to use with --{self.holds}-column."
        if not positions:
            raise Unreadable(row.place, f"there is no {self.names[0][0]!r} among {_listed(row.names)}. {fix}")
        if len(positions) > 1:
            rivals = [row.names[at] for at in positions]
            fix = "Rename one." if len({*map(_key, rivals)}) == 1 else fix
            raise Unreadable(row.place, f"two columns could hold the {self.holds}: {_listed(rivals[:2])}. {fix}")
        if positions[0] >= len(row.values):
            raise Unreadable(row.place, "a cell is missing. For a message that has no intent, write none in it.")
        return row.values[positions[0]]


def read_cases(
    path: Path,
    intents: Collection[str],
    encoding: str | None = None,
    *,
    text_column: str | None = None,
    intent_column: str | None = None,
    no_intent: Collection[str] = (),
    or_usual: bool = False,
) -> list[tuple[Any, str | None]]:
    """`or_usual` is for a `text_column` that may be meant for another file."""
    text = _Column.named("text", text_column, TEXT_NAMES, or_usual)
    label, labels = _Column.named("intent", intent_column, INTENT_NAMES), _Labels(intents, no_intent)

    def case(row: Row) -> tuple[Any, str | None]:
        message = _message(row, text)
        labels.refuse_swallowed_rows(row, message)
        return message, labels.intent(row, label.of(row))

    if not (cases := _read(path, _lines(path, encoding), [text, label], case)):
        raise Mistake(f"{path} has no cases. Add a row for each message, with its text and intent.")
    return cases


def read_messages(path: Path, encoding: str | None = None, *, text_column: str | None = None) -> list[str]:
    """The texts of any file that `read_cases` takes, labelled or not, or the lines of a .txt file."""
    lines, text = _lines(path, encoding), _Column.named("text", text_column, TEXT_NAMES, or_usual=True)

    def message(row: Row) -> str:
        if not isinstance(found := _message(row, text), str):
            raise Unreadable(row.place, "the message is not text. Put it in quotes, or remove the row.")
        return found

    first = next(filter(str.strip, lines), "").split("\t")  # A spreadsheet saves its tab-separated text as .txt.
    is_plain = path.suffix.lower() == ".txt" and not (len(first) > 1 and text.positions(first))
    if not (messages := [*filter(None, map(str.strip, lines))] if is_plain else _read(path, lines, [text], message)):
        raise Mistake(f"{path} has no messages.")
    return messages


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


def _read(path: Path, lines: list[str], columns: Sequence[_Column], convert: Callable[[Row], T]) -> list[T]:
    def is_header(names: Sequence[str], may_be_data: bool) -> bool:
        if may_be_data and len(columns) == 1:  # "Question" is a likely message too.
            return any(_key(name) in columns[0].names[0] for name in names)
        return all(column.positions(names) for column in columns)

    try:
        if (found := rows(lines, is_header)) is not None:
            return [convert(row) for row in found]
    except Unreadable as problem:
        raise Mistake(f"{path}, {problem}") from None
    except RecursionError:
        raise Mistake(f"{path} is nested too deeply to be a list of messages.") from None
    if not (header := likely_header(lines)):
        return []
    missing = [column.holds for column in columns if not column.positions(header)]
    options = " and ".join(f"--{holds}-column" for holds in missing)
    raise Mistake(
        f"{path} has no column for the {' or the '.join(missing)}: found {_listed(header)}. "
        f"Name the one to use with {options}, or add a header row such as {','.join(each.holds for each in columns)}."
    )


def _message(row: Row, column: _Column) -> Any:
    text = column.of(row)
    text = text.strip() if isinstance(text, str) else text
    if text is None or text == "":
        raise Unreadable(row.place, "the text is empty. Fill it in, or remove the row.")
    return text


class _Labels:
    """Matches a file's labels to the supervisor's intents."""

    def __init__(self, intents: Collection[str], no_intent: Collection[str]) -> None:
        self._intents, self._no_intent = intents, {*map(folded, no_intent)}

    def intent(self, row: Row, label: Any) -> str | None:
        if label is None or folded(label := str(label).strip()) in self._no_intent:
            return None
        # Rasa writes `faq/opening_hours` for one answer of the intent `faq`.
        matches = self._matches(label) or self._matches(label.partition("/")[0])
        if len(matches) == 1:
            return matches[0]
        if not matches and folded(label) in NO_INTENT:
            return None
        fix = f"Use one of {', '.join(matches or self._intents)}. If it means no intent, name it with --no-intent."
        raise Unreadable(row.place, f"{label[:80]!r} is not an intent. {fix}")

    def refuse_swallowed_rows(self, row: Row, message: Any) -> None:
        """In plain TSV, two stray quotes make the rows between them look like one quoted cell."""
        first, newline, _ = str(message).partition("\n")
        if newline and any(cell in self._intents for cell in first.split("\t")[1:]):
            raise Unreadable(row.place, "a quote opens here and closes in a later row. Close it, or remove it.")

    def _matches(self, label: str) -> list[str]:
        return [label] if label in self._intents else [name for name in self._intents if folded(name) == folded(label)]


def _key(name: str) -> str:
    return folded(name).replace(" ", "_")


def _listed(names: Sequence[str]) -> str:
    shown = [repr(name.strip()[:40]) for name in names if name.strip()]
    return ", ".join(shown[:20]) + (f" and {len(shown) - 20} more" if len(shown) > 20 else "") or "no names"
