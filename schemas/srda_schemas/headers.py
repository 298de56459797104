"""Fields in Kafka headers: those of a raw image, and what Avro's Prediction has no room for."""

import json
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from srda_schemas.errors import BadRecord
from srda_schemas.records import Prediction

Headers = Iterable[tuple[str, bytes | None]]

# Without a prefix, the `id` and `timestamp` that frameworks add would be taken for the image's.
PREFIX = "srda-"
UPSTREAM_HEADER = "srda-upstream"
ANSWER_HEADER = "srda-answer"

_METADATA = "metadata-"
_IN_JSON = ("metadata", "change", "similar")


def is_field(name: str) -> bool:
    name = name.lower()
    return name.startswith(PREFIX) and name not in (UPSTREAM_HEADER, ANSWER_HEADER)


def header_fields(headers: Headers) -> dict[str, Any]:
    """Their values as a JSON record would hold them. An empty header counts as left out.

    >>> header_fields([("srda-label", b"ant"), ("srda-metadata-Camera", b"7"), ("trace", b"1")])
    {'label': 'ant', 'metadata': {'Camera': '7'}}
    """
    fields: dict[str, Any] = {}
    notes = {}
    for header, value in headers:
        if not (is_field(header) and value):
            continue
        name = header[len(PREFIX) :].lower()
        try:
            text = value.decode()
            if name.startswith(_METADATA):
                notes[header[len(PREFIX + _METADATA) :]] = text
            else:
                fields[name.replace("-", "_")] = json.loads(text) if name in _IN_JSON else text
        except (ValueError, RecursionError):
            wanted = "JSON" if name in _IN_JSON else "UTF-8 text"
            raise BadRecord(f"its header {header!a:.50} must be {wanted}") from None
    if notes and isinstance(others := fields.get("metadata") or {}, dict):
        fields["metadata"] = others | notes
    return fields


def wants_json(headers: Headers) -> bool:
    """Whether a request asks for its answer in JSON."""
    return any(
        name.lower() == ANSWER_HEADER and (value or b"").strip().lower() == b"json"
        for name, value in headers
    )


def prediction_headers(answer: Prediction) -> list[tuple[str, bytes]]:
    """Each is JSON, and is left out when the answer has no such field."""
    fields = {
        "novelty": answer.novelty,
        "accepted": answer.accepted,
        "alarm": answer.alarm,
        "similar": [asdict(each) for each in answer.similar] or None,
        "box": answer.box,
    }
    return [
        (PREFIX + name, json.dumps(value).encode())
        for name, value in fields.items()
        if value is not None
    ]
