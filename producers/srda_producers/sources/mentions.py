"""What a label file says about one image, before its file has been found."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from srda_producers.sources.cells import key_of, label_of, number_of, text_of
from srda_schemas import BadRecord, Box, SrdaError


class NotLabels(SrdaError):
    """The file holds something else. Among images it is skipped; given alone, it is an error."""


class Unreadable(NotLabels):
    """The file's syntax or encoding is wrong, so there is no telling what it holds."""


@dataclass(slots=True)
class Mention:
    place: str  # in the label file, for messages
    names: tuple[str, ...] = ()  # that the image's file may have, the likeliest first
    read: Callable[[], bytes] | None = None  # if the image is in the label file itself
    label: str | None = None
    id: str | None = None
    box: Box | None = None
    split: str | None = None
    metadata: dict[str, str] = field(default_factory=dict)
    background: bool = False  # an annotator found nothing in it to draw a box around
    problem: str | None = None  # why it is rejected
    label_problem: str | None = None  # the same, but only where its label is needed

    def set_label(self, cell: Any) -> None:
        try:
            self.label = label_of(cell)
        except BadRecord as error:
            self.label_problem = str(error)
        else:
            if self.label is None and (text := text_of(cell)):
                self.label_problem = f"it has no label: {text} stands for a missing value"

    def name_label(self, names: Sequence[str] | None) -> None:
        """Hugging Face stores a label as its place in a list of names, or as -1 for none."""
        if names and self.label and self.label.removeprefix("-").isdecimal():
            at = int(self.label)
            self.label = names[at] if 0 <= at < len(names) else None

    def set_group(self, cell: Any) -> None:
        with self.checking():
            if group := key_of(cell):
                self.metadata = {**self.metadata, "group": group}

    def set_box(self, cells: Sequence[Any], *, has_size: bool) -> None:
        """From left, top and either right and bottom, or a width and a height, in pixels."""
        with self.checking():
            try:
                left, top, right, bottom = numbers = [*map(number_of, cells)]
            except (TypeError, ValueError):
                raise BadRecord(f"its box, {text_of(cells)}, is not four plain numbers") from None
            if _may_be_thousands(cells):
                raise BadRecord(
                    f"in its box, {text_of(cells)}, a point may mark thousands or decimals; "
                    "write whole pixels"
                )
            if max(numbers) <= 1 and any(0 < each < 1 for each in numbers):
                raise BadRecord("its box is in fractions of the image; give it in pixels")
            self.box = Box.of([left, top, left + right, top + bottom] if has_size else numbers)

    @contextmanager
    def checking(self) -> Iterator[None]:
        try:
            yield
        except BadRecord as error:
            self.problem = self.problem or str(error)


def _may_be_thousands(cells: Sequence[Any]) -> bool:
    """Whether every cell with a point is like 1.200, as a German spreadsheet shows 1200."""
    pointed = [cell for cell in cells if isinstance(cell, str) and "." in cell]
    return bool(pointed) and all(re.fullmatch(r"[1-9]\.\d{3}", cell) for cell in pointed)
