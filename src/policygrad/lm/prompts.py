"""Reads prompts, and the other columns that go to the reward with them."""

import csv
import hashlib
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from policygrad.errors import UsageError
from policygrad.files import read_text

_LARGEST = 2**30
_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"


class Prompt(NamedTuple):
    content: str | list[dict[str, Any]]
    """Text, or chat messages."""
    columns: dict[str, Any]
    place: str
    """Where it comes from, for messages."""

    @property
    def text(self) -> str:
        content = self.content
        return content if isinstance(content, str) else str(content[-1]["content"])

    def __str__(self) -> str:
        text = self.text
        return f"the prompt {text if len(text) <= 60 else text[:59] + '…'!r} ({self.place})"


def read_prompts(source: Any) -> list[Prompt]:
    """From a file, or from texts, lists of messages, or mappings with a `prompt`."""
    if isinstance(source, str | Path):
        name, records = str(source), _records(Path(source).expanduser())
    elif isinstance(source, Iterable) and not isinstance(source, Mapping):
        if hasattr(source, "iterrows"):  # a data frame would give its columns' names
            source = source.to_dict("records")  # type: ignore[attr-defined]
        name, records = "The list", ((f"item {i}", each) for i, each in enumerate(source))
    else:
        raise UsageError(f"prompts must be a file's name or a list, not a {type(source).__name__}.")
    prompts = [_prompt(record, place) for place, record in records]
    if not prompts:
        raise UsageError(f"{name} holds no prompts.")
    return prompts


def fingerprint(prompts: list[Prompt]) -> str:
    text = json.dumps([prompt[:2] for prompt in prompts], default=str, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()


def column_name(header: str) -> str:
    return re.sub(r"\W+", "_", header.strip().lower()).strip("_")


def _prompt(record: Any, place: str) -> Prompt:
    columns = dict(record) if isinstance(record, Mapping) else {"prompt": record}
    keys = [key for key in columns if column_name(str(key)) == "prompt"]
    if len(keys) != 1:
        found = ", ".join(map(str, columns))
        raise UsageError(f"There must be one field called prompt in {place}, which has: {found}.")
    content = columns.pop(keys[0])
    if hasattr(content, "tolist"):  # as pandas reads a list from Parquet
        content = content.tolist()
    is_chat = isinstance(content, list) and all(
        isinstance(message, Mapping) and {"role", "content"} <= message.keys()
        for message in content
    )
    if not (is_chat or isinstance(content, str)):
        raise UsageError(
            f"The prompt in {place} must be text, or a list of messages with a role and content."
        )
    if not (content if is_chat else content.strip()):
        raise UsageError(f"The prompt in {place} is empty.")
    return Prompt(content, columns, place)


def _records(path: Path) -> Iterator[tuple[str, Any]]:
    readers = {".txt": _lines, ".jsonl": _json_lines, ".csv": _table, ".tsv": _table}
    if (reader := readers.get(path.suffix.lower())) is None:
        raise UsageError(f"The prompt file {path} must end in {', '.join(readers)}.")
    for number, record in reader(read_text(path, _LARGEST), path):
        yield f"line {number} of {path}", record


def _lines(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    numbered = enumerate(map(str.strip, text.split("\n")), 1)
    return ((number, line) for number, line in numbered if line)


def _json_lines(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    for number, line in _lines(text, path):
        try:
            yield number, json.loads(line)
        except (ValueError, RecursionError) as error:
            raise UsageError(
                f"Line {number} of {path} is not JSON ({getattr(error, 'msg', error)}). Each line "
                'must hold one whole object, such as {"prompt": "Hello"}.'
            ) from None


def _table(text: str, path: Path) -> Iterator[tuple[int, Any]]:
    lines = io.StringIO(text).readlines()
    start, separator = _header(lines, path)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    reader = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True, strict=True)
    names, number = list(map(column_name, next(reader))), start + 2
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise UsageError(f"{path} has two columns called {twice[0]}.")
    width = max(place for place, name in enumerate(names) if name) + 1
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            if any(cells) and len(cells) < width:
                raise csv.Error("it has fewer cells than the header")
            if any(cells[width:]):
                raise csv.Error(f"it has more cells than the header. Quote any {separator!r}")
            if any(cells) and list(map(column_name, cells[:width])) != names[:width]:
                yield number, {name: cell for name, cell in zip(names, cells, strict=False) if name}
            number = start + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(f"Cannot read line {number} of {path}: {error}.") from None


def _header(lines: list[str], path: Path) -> tuple[int, str]:
    """Its line and its separator. Titles may stand above it."""
    for start, line in enumerate(lines[:100]):
        for separator in sorted(_SEPARATORS, key=line.count, reverse=True):
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
            if "prompt" in (cell.strip().lower() for cell in cells):
                return start, separator if len(cells) > 1 else _NO_SEPARATOR
    if not "".join(lines).strip():
        raise UsageError(f"{path} holds no prompts.")
    raise UsageError(f"{path} needs a header with a column called prompt.")
