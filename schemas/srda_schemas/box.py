"""A rectangle in a picture."""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from srda_schemas.errors import BadRecord

_MAX_PIXEL = 2**31 - 1  # Avro's int


class Box(NamedTuple):
    """Whole pixels of the upright picture, from its top left corner, as Pillow crops them.

    `right` and `bottom` lie just outside the box, so its width is `right - left`.
    """

    left: int
    top: int
    right: int
    bottom: int

    @classmethod
    def of(cls, corners: str | Iterable[Any]) -> "Box":
        """From four numbers, or text with commas or spaces between them, to the nearest pixel.

        >>> Box.of("10, 20.4, 30.5, 40") == Box.of([9.9999, 20, 31, 40]) == (10, 20, 31, 40)
        True
        """
        try:
            numbers = re.findall(r"[^][(),\s]+", corners) if isinstance(corners, str) else corners
            # Rounding twice keeps a half on one side, whatever arithmetic led to it.
            box = cls(*(math.floor(round(float(each), 4) + 0.5) for each in numbers))
        except (TypeError, ValueError, OverflowError):
            raise BadRecord("its box must be four numbers: left, top, right, bottom") from None
        box.check()
        return box

    def check(self) -> None:
        if self.right <= self.left or self.bottom <= self.top:
            raise BadRecord(f"its box {self} is empty; the order is left, top, right, bottom")
        if max(map(abs, self)) > _MAX_PIXEL:
            raise BadRecord("its box lies outside any picture")

    def __str__(self) -> str:
        return ",".join(map(str, self))
