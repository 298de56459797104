"""One spelling for a table's cell, whichever program wrote it."""

import ast
import json
import re
import unicodedata
from collections.abc import Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

from srda_schemas import BadRecord

# As pandas, R, Excel, Spark and databases write them. "None" is not here: it is a usual class.
_MISSING = re.compile(
    r"NA|N/A|n/a|<NA>|-?(NaN|nan|NAN)|NaT|NULL|null|\\N|__HIVE_DEFAULT_PARTITION__"
    r"|#(N/A|NA|NV|VALUE!|REF!|DIV/0!|NAME\?|NUM!|NULL!|SPILL!|CALC!)"
)
# An exponent needs its sign, since 1E5 may be a product's code.
_WHOLE = re.compile(r"-?(0|[1-9]\d*)\.00?|-?\d(\.\d+)?[eE]\+\d\d?", re.ASCII)
_EXCEL_DIGITS = 11  # from this exponent on, Excel saves a number with only its first digits


def plain(value: Any) -> Any:
    """Python's own value for a NumPy scalar, an array or a tensor."""
    return value.tolist() if hasattr(value, "tolist") else value


def text_of(value: Any) -> str:
    """A cell as text, which is empty if the cell is."""
    if isinstance(value := plain(value), str):
        return value.strip()
    if isinstance(value, bytes):
        return value.decode(errors="surrogateescape").strip()
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=str)
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None or _MISSING.fullmatch(text := str(value)) else text


def key_of(value: Any) -> str | None:
    """A cell that names something, such as an id or a group. None if it is missing.

    >>> key_of("1.0"), key_of("1.10"), key_of("007"), key_of("1e+05"), key_of("#N/A")
    ('1', '1.10', '007', '100000', None)
    """
    text = text_of(value)
    if _WHOLE.fullmatch(text) and (number := Decimal(text)) == int(number):
        if number.adjusted() >= max(_EXCEL_DIGITS, len(number.as_tuple().digits)) and "E" in text:
            raise BadRecord(f"Excel has shortened a number to {text}; format its column as text")
        return str(int(number))
    return None if not text or _MISSING.fullmatch(text) else text


def number_of(value: Any) -> float:
    """Raises ValueError for 1,050 too, in which the comma may be a decimal one or not.

    >>> number_of("12,5"), number_of("1,050.5"), number_of("1.050,5"), number_of("1 050")
    (12.5, 1050.5, 1050.5, 1050.0)
    """
    if not isinstance(value, str):
        return float(value)
    text = re.sub(r"(?<=\d) (?=\d{3}\b)", "", unicodedata.normalize("NFKC", value))
    text = text.replace("\N{MINUS SIGN}", "-")
    if re.fullmatch(r"-?\d{1,3}(,\d{3})+\.\d+", text):
        text = text.replace(",", "")
    elif re.fullmatch(r"-?(\d+|\d{1,3}(\.\d{3})+),(\d\d?|\d{4,})", text):
        text = text.replace(".", "").replace(",", ".")
    return float(text)


def label_of(value: Any) -> str | None:
    """A cell as a class name. None if it is missing.

    >>> label_of(2.0), label_of(b"cat"), label_of("['cat']"), label_of("TRUE"), label_of("NA")
    ('2', 'cat', 'cat', 'True', None)
    """
    value = plain(value)
    if isinstance(value, str) and re.fullmatch(r"""b(['"]).*\1|\[(['"]).*\2\]|\[\]""", value):
        with suppress(ValueError, SyntaxError):  # as pandas writes bytes and lists into a CSV
            value = ast.literal_eval(value) if len(value) < 10_000 else value
    if isinstance(value, list | tuple):
        if len(value) > 1:
            raise BadRecord("it has several labels, and an image must have one")
        return label_of(value[0]) if value else None
    if isinstance(value, Mapping):
        raise BadRecord("its label is a structure, not a name")
    label = key_of(value)
    return label.title() if label in ("TRUE", "FALSE") else label  # as Excel and R write them
