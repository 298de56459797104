"""Records as JSON: the Avro record's fields by name, with bytes in base64."""

import base64
import json
import struct
from collections.abc import Callable
from dataclasses import asdict
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from typing import Any

from srda_schemas.box import Box
from srda_schemas.errors import BadRecord
from srda_schemas.records import Candidate, Change, Embedding, Origin, Similar

_EPOCH = datetime.fromtimestamp(0, UTC)
# From the alphabet for URLs to the usual one, and without the line breaks that MIME adds.
_STANDARD_BASE64 = str.maketrans("-_", "+/", "\r\n =")


def to_json(record: Any) -> bytes:
    """One line, in ASCII."""
    return json.dumps(asdict(record), default=lambda data: base64.b64encode(data).decode()).encode()


def json_object(data: bytes) -> dict[str, Any]:
    try:
        found = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise BadRecord(f"it is not valid JSON: {error}") from None
    if not isinstance(found, dict):
        raise BadRecord("its JSON is not an object; send one record a message")
    if found.keys() == {"schema", "payload"} and isinstance(found["payload"], dict):
        return found["payload"]  # Kafka Connect's envelope
    return found


def record_fields(kind: Any, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments for a record of this kind. A null counts as left out.

    An unknown name is refused: were `label` misspelt, a correction would retract its image.
    """
    fields, names = {}, kind.__dataclass_fields__
    for name, value in given.items():
        if name not in names:
            close = get_close_matches(name[:50], names, 1)
            hint = f"did you mean {close[0]}?" if close else "your own fields go in metadata"
            raise BadRecord(f"{kind.__name__} has no field {name!a:.50}; {hint}")
        if value is not None:
            read, wanted = _READERS.get(name, (_text, "text"))
            try:
                fields[name] = read(value)
            except BadRecord:
                raise
            except (AttributeError, TypeError, ValueError, ArithmeticError, struct.error):
                raise BadRecord(f"its {name} must be {wanted}") from None
    return fields


def _text(value: Any) -> str:
    """A whole number counts too, also as the 7.0 that a data frame makes of it."""
    if type(value) is int or (type(value) is float and value.is_integer()):
        return str(int(value))
    value.encode()  # JSON can spell half a surrogate pair, which no file can hold
    return value


def _flag(value: Any) -> bool:
    return bool(["false", "true"].index(str(value).lower()))


def _bytes(text: str) -> bytes:
    if text.startswith("data:"):
        text = text.partition(";base64,")[2]
    try:
        return base64.b64decode(text, validate=True)
    except ValueError:
        text = text.translate(_STANDARD_BASE64)
        return base64.b64decode(text + "=" * (-len(text) % 4), validate=True)


def _microseconds(value: Any) -> int:
    if isinstance(value, str) and not value.isdigit():
        return (datetime.fromisoformat(value) - _EPOCH) // timedelta(microseconds=1)
    return int(value)


def _metadata(value: dict[str, Any]) -> dict[str, str]:
    return {
        _text(key): _text(each if isinstance(each, str) else json.dumps(each))
        for key, each in value.items()
        if each is not None
    }


def _box(value: Any) -> Box:
    return Box.of(Box(**value) if isinstance(value, dict) else value)


def _change(value: dict[str, Any]) -> Change:
    """An id made up here would differ each time the record is read."""
    fields: dict[str, Any] = {"id": ""} | value
    return Change(**fields)


def _embedding(value: dict[str, Any]) -> Embedding:
    embedding = Embedding(**value)
    values = value["values"]
    if isinstance(values, list):
        return Embedding(embedding.backbone, struct.pack(f"<{len(values)}f", *values))
    embedding.values = _bytes(values)
    return embedding


_FLAG = _flag, "true or false"
_NUMBER = float, "a number"
# By field, how to read it and what it must be. All others are text.
_READERS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "timestamp": (_microseconds, "microseconds since 1970, or ISO 8601 with a time zone"),
    "image": (_bytes, "an image file's bytes in base64; an address or a path goes in link"),
    "picture": (_bytes, "a JPEG or PNG file in base64"),
    "embedding": (_embedding, "an object with backbone, and values as numbers or in base64"),
    "metadata": (_metadata, "an object"),
    "box": (_box, "four numbers: left, top, right, bottom"),
    "change": (_change, "an object with an id, and other fields of a Change"),
    "origin": (lambda value: Origin(**value), "an object with the fields of an Origin"),
    "top": (lambda values: [Candidate(**each) for each in values], "a list of candidates"),
    "similar": (lambda values: [Similar(**each) for each in values], "a list of images"),
    "version": (int, "a number"),
    **dict.fromkeys(["probability", "novelty"], _NUMBER),
    **dict.fromkeys(["correction", "forget", "unknown", "accepted", "alarm"], _FLAG),
}
