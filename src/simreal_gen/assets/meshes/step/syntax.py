"""Parses the syntax of STEP files (ISO 10303-21), each entity only when it is asked for."""

import gzip
import io
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from simreal_gen.assets.meshes.checks import MAX_FILE_BYTES
from simreal_gen.core.storage.text import decode
from simreal_gen.core.storage.walk import is_os_junk

STEP_SUFFIXES = (".step", ".stp", ".stpz")
_STRING_OR_COMMENT = re.compile(r"'(?:[^']|'')*+'|/\*.*?(?:\*/|\Z)", re.DOTALL)
_ENTITY = re.compile(r"\s*#(\d+)\s*=\s*(\w*)([^=]*)")
_TOKEN = re.compile(r"[()]|[^(),\s]+")
_REFERENCE = re.compile(r"#(\d+)")
_ESCAPE = re.compile(r"\\X([24])\\([0-9A-F]+)\\X0\\|\\X\\([0-9A-F]{2})|\\S\\(.)|\\(\\)|'(')")
# A complex entity lists its types by the alphabet. A simple one has supertypes' attributes first.
_SUPERTYPES = (
    "REPRESENTATION_ITEM",
    "REPRESENTATION",
    "REPRESENTATION_RELATIONSHIP",
    "STYLED_ITEM",
    "OVER_RIDING_STYLED_ITEM",
    "INVISIBILITY",
    "MAPPED_ITEM",
    "MEASURE_WITH_UNIT",
)


def step_text(data: bytes) -> str:
    """Decode a file, which may be compressed with gzip or zip, as `.stpZ` is."""
    try:
        if data.startswith(b"\x1f\x8b"):
            data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_FILE_BYTES + 1)
        elif data.startswith(b"PK\3\4"):
            archive = zipfile.ZipFile(io.BytesIO(data))
            names = [n for n in archive.namelist() if not is_os_junk(n.split("/")[-1] or "._")]
            if len(names) != 1:
                raise ValueError(f"it is an archive of {len(names)} files, so unpack it first")
            data = archive.open(names[0]).read(MAX_FILE_BYTES + 1)
    except (OSError, EOFError, RuntimeError, zlib.error, zipfile.BadZipFile):
        raise ValueError("its compressed data is damaged or cut short") from None
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"unpacked, it is over the limit of {MAX_FILE_BYTES // 2**20} MB")
    return decode(data).replace("\n", "")  # a line may end anywhere, even inside a name


class Entities:
    """A file's entities by their numbers. Raises ValueError where it is damaged.

    In attributes, a reference is an int, a number a float, and `$` None.
    """

    def __init__(self, text: str) -> None:
        self._strings: dict[str, int] = {}
        code = _STRING_OR_COMMENT.sub(self._set_aside, text).upper()
        _check(code)
        self._texts = list(self._strings)
        self.code: dict[int, str] = {}  # with a serial number in place of each string
        self._of_kind: dict[str, list[int]] = defaultdict(list)
        self._parsed: dict[int, dict[str, list[Any]]] = {}
        for statement in code.partition("END-ISO-10303-21")[0].split(";"):
            if match := _ENTITY.fullmatch(statement):
                self._add(int(match[1]), match[2], match[3])
            elif "<" not in statement and (stray := _REFERENCE.search(statement)):
                raise _damaged(stray[1])  # an anchor, `<name>=#1`, only names an entity

    def _set_aside(self, match: re.Match[str]) -> str:
        if match[0][0] == "/":
            return " "
        return f"'{self._strings.setdefault(match[0][1:-1], len(self._strings))}'"

    def _add(self, number: int, kind: str, rest: str) -> None:
        if rest.startswith("<"):
            raise ValueError("its REFERENCE section takes entities from other files")
        if number in self.code or rest.count("(") != rest.count(")"):
            raise _damaged(number)
        self.code[number] = kind + rest
        for each in [kind] if kind else self.kinds(number):
            self._of_kind[each].append(number)

    def of(self, *kinds: str) -> list[int]:
        """Return the entities that have one of these types."""
        return sorted({number for kind in kinds for number in self._of_kind.get(kind, ())})

    def kinds(self, number: int) -> list[str]:
        """Return an entity's types: several if it is complex, none if there is no such entity."""
        code = self.code.get(number, "")
        if code.startswith("("):
            return list(self.parts(number))
        return [code.partition("(")[0].strip()] if code else []

    def is_a(self, number: int, pattern: str) -> bool:
        """Return whether a regular expression is found in one of an entity's types."""
        return any(re.search(pattern, kind) for kind in self.kinds(number))

    def __getitem__(self, number: int) -> list[Any]:
        """Return an entity's attributes, in the order of a simple entity."""
        parts = self.parts(number)
        order = [k for k in _SUPERTYPES if k in parts] + [k for k in parts if k not in _SUPERTYPES]
        return [value for kind in order for value in parts[kind]]

    def parts(self, number: int) -> dict[str, list[Any]]:
        """Return an entity's attributes by the type that declares them."""
        if number not in self._parsed:
            code = self.require(number).strip()
            try:
                self._parsed[number] = self._parse(code[1:-1] if code[0] == "(" else code)
            except (ValueError, LookupError):
                raise _damaged(number) from None
        return self._parsed[number]

    def _parse(self, code: str) -> dict[str, list[Any]]:
        parts: dict[str, list[Any]] = {}
        stack: list[tuple[str, list[Any]]] = []
        kind = ""
        for token in _TOKEN.findall(code):
            if token == "(":
                stack.append((kind, []))
                kind = ""
            elif token == ")":
                name, values = stack.pop()
                if stack:  # a typed value, such as LENGTH_MEASURE(1.), stands for its content
                    stack[-1][1].append(values[0] if name else values)
                else:
                    parts[name] = values
            elif token[0].isalpha() or token[0] == "!":
                kind = token
            else:
                stack[-1][1].append(self._value(token))
        return parts

    def _value(self, token: str) -> Any:
        if token[0] == "#":
            return int(token[1:])
        if token[0] == "'":
            return _ESCAPE.sub(_unescaped, self._texts[int(token[1:-1])])
        if token[0] in "$*":
            return None
        return token if token[0] == '"' or token[0] == token[-1] == "." else float(token)

    def require(self, number: int) -> str:
        """Return an entity's text. Raises ValueError if the file lacks it."""
        if number not in self.code:
            raise ValueError(f"entity #{number} is missing")
        return self.code[number]

    def references(self, number: int) -> list[int]:
        """Return the entities that this one refers to."""
        return list(map(int, _REFERENCE.findall(self.require(number))))

    def reached(self, starts: Iterable[int]) -> set[int]:
        """Return these entities and all that they refer to, at any depth."""
        found, pending = set[int](), list(starts)
        while pending:
            if (number := pending.pop()) not in found:
                found.add(number)
                pending += self.references(number)
        return found


def _check(code: str) -> None:
    if not code.lstrip().startswith("ISO-10303-21"):
        raise ValueError("it does not begin with ISO-10303-21, so it is no STEP file")
    if "END-ISO-10303-21" not in code:
        raise ValueError("it is cut short before END-ISO-10303-21")
    if re.search(r"[(,]\s*[-+]?(NAN\b|INF\b|1\.#)", code):
        raise ValueError("some coordinates are NaN or infinite")
    # OpenCASCADE never ends on some points of more than three coordinates.
    if point := re.search(r"CARTESIAN_POINT\s*\([\s\d'$]*,\s*(\([^(),]*(?:,[^(),]*){3,9}\))", code):
        raise ValueError(f"it has decimal commas, as in {' '.join(point[1].split()):.60}")
    # It would read such a coordinate as 0.
    if re.search(r"(?:CARTESIAN_POINT|DIRECTION)\s*\([\s\d'$]*,\s*\((?![-+.\dE\s,]*\))", code):
        raise ValueError("some coordinates are no numbers")


def _damaged(number: object) -> ValueError:
    return ValueError(f"some of its entities are damaged, first #{number}")


def _unescaped(match: re.Match[str]) -> str:
    width, wide, byte, shifted, *plain = match.groups()
    if wide:
        return bytes.fromhex(wide).decode("utf-16-be" if width == "2" else "utf-32-be", "replace")
    if byte or shifted:
        return chr(int(byte, 16) if byte else ord(shifted) + 128)
    return plain[0] or plain[1]
