"""What `inspect` has understood of a user's files, as text for a terminal and as a page."""

import logging
from dataclasses import dataclass, field

from simreal_gen.core.storage import Location
from simreal_gen.reports.page import write_page

_LINES = 40  # of each list in the terminal; the page has all


@dataclass(frozen=True)
class Card:
    """A picture with its facts."""

    title: str
    picture: str | None  # a data URI
    facts: dict[str, str] = field(default_factory=dict)
    failed: bool = False


@dataclass
class Inspection:
    source: str
    figures: dict[str, str] = field(default_factory=dict)  # as in {"classes": "8"}
    rows: list[dict[str, str]] = field(default_factory=list)  # one a class, by column
    galleries: dict[str, list[Card]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # what would stop another command

    def text(self) -> str:
        figures = ", ".join(f"{value} {name}" for name, value in self.figures.items())
        lines = [f"{self.source}: {figures}.", *_table(self.rows)]
        lists = {"": self.notes, "Warning: ": self.warnings, "Error: ": self.errors}
        for start, messages in lists.items():
            lines += _first([start + message for message in messages])
        # Names come from files, and must not steer the terminal.
        return "".join(c if c.isprintable() or c == "\n" else "?" for c in "\n".join(lines))

    def write(self, path: Location) -> None:
        write_page(path, "inspect.html", found=self)


class NoteCollector(logging.Handler):
    """Adds log records to an inspection's notes and warnings, each once."""

    def __init__(self, found: Inspection) -> None:
        super().__init__(logging.INFO)
        self._found = found

    def emit(self, record: logging.LogRecord) -> None:
        messages = self._found.warnings if record.levelno >= logging.WARNING else self._found.notes
        if (text := record.getMessage()) not in messages:
            messages.append(text)


def _table(rows: list[dict[str, str]]) -> list[str]:
    if not rows:
        return []
    cells = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells[: _LINES + 1], strict=True)]
    header, *body = ("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
    return [header, *_first(body)]


def _first(lines: list[str]) -> list[str]:
    more = len(lines) - _LINES
    return lines[:_LINES] + ([f"  and {more:,} more, on the page"] if more > 0 else [])
