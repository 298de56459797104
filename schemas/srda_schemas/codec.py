"""Records on the wire: Avro in any framing, JSON, or a raw image with its fields in headers."""

import io
import json
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import is_dataclass, replace
from importlib.resources import files
from typing import Any, Generic, TypeVar
from uuid import UUID

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from srda_schemas.as_json import json_object, record_fields
from srda_schemas.box import Box
from srda_schemas.errors import BadRecord
from srda_schemas.headers import Headers, header_fields, is_field
from srda_schemas.records import (
    IN_MILLISECONDS,
    Candidate,
    Change,
    DeadLetter,
    Embedding,
    ImageRequest,
    LabelledImage,
    Origin,
    Prediction,
)

Record = TypeVar("Record", LabelledImage, ImageRequest, Prediction, DeadLetter)
Schema = dict[str, Any]
SchemaId = int | UUID  # in a Confluent registry

SCHEMA_HEADER = "__value_schema_id"  # Confluent's, for a value that is bare

_SINGLE_OBJECT = b"\xc3\x01"
# After a byte order mark, or Confluent's framing. No Avro record of srda's begins like this.
_JSON = re.compile(rb"(?:\xef\xbb\xbf|\x00.{4})??(\s*(?:\{\s*[\"}]|\[\s*\{))", re.DOTALL)
_IMAGE = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|BM|II[*+]\0|MM\0[*+]|RIFF|.{4}ftyp|P[1-6]\s", re.DOTALL
)
_MILLISECONDS = ("timestamp-millis", "local-timestamp-millis")
_NANOSECONDS = ("timestamp-nanos", "local-timestamp-nanos")
_FILES = {
    LabelledImage: "labelled_image",
    ImageRequest: "image_request",
    Prediction: "prediction",
    DeadLetter: "dead_letter",
}
# A record that uses none of these is written without them, so that any reader knows its schema.
_OPTIONAL = ("box", "link", "picture")
_NESTED: dict[str, Callable[[Any], Any]] = {
    "box": lambda value: Box(**value),
    "change": lambda value: Change(**value),
    "embedding": lambda value: Embedding(**value),
    "origin": lambda value: Origin(**value),
    "top": lambda values: [Candidate(**value) for value in values],
}


def schema_of(kind: type) -> Schema:
    """The Avro schema of a record type, as JSON data."""
    return json.loads((files(__package__) / f"{_FILES[kind]}.avsc").read_text())


def single_object_header(schema: Schema) -> bytes:
    digest = fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
    return _SINGLE_OBJECT + bytes.fromhex(digest)


class Codec(Generic[Record]):
    """Writes one record type, and reads it in any framing.

    `schemas` are other versions that writers use. `registry` gives the schema of a Confluent id,
    or None if there is none; without it, the id is ignored and the known schemas are tried.

    >>> codec = Codec(DeadLetter)
    >>> codec.decode(codec.encode(DeadLetter(reason="empty"))).reason
    'empty'
    """

    def __init__(
        self,
        kind: type[Record],
        schemas: Iterable[Schema] = (),
        registry: Callable[[SchemaId], Schema | None] | None = None,
    ) -> None:
        self._kind: type[Record] = kind
        own = schema_of(kind)
        self._header = single_object_header(own)
        self._own = fastavro.parse_schema(own)
        short = own | {"fields": [each for each in own["fields"] if each["name"] not in _OPTIONAL]}
        self._short_header = single_object_header(short)
        self._known = {self._short_header: fastavro.parse_schema(short), self._header: self._own}
        if (earlier := files(__package__) / "format_1" / f"{_FILES[kind]}.avsc").is_file():
            schema = json.loads(earlier.read_text())
            self._known[single_object_header(schema)] = fastavro.parse_schema(schema)
        # Later fields have defaults, so these are read as written: resolving takes twice as long.
        self._native = {id(schema) for schema in self._known.values()}
        self._units: dict[int, str] = {}  # of the timestamp, by the id of a writer's schema
        for schema in schemas:
            writer = self._known.setdefault(single_object_header(schema), _parse(schema))
            self._units[id(writer)] = _time_unit(schema)
        self._registry = registry
        self._registered: dict[SchemaId, Any] = {}

    def encode(self, record: Record, header: bytes | None = None) -> bytes:
        """Single-object encoding, unless `header` is another framing's (empty for bare)."""
        out = io.BytesIO()
        # Another framing names the schema in the .avsc file, which is the whole one.
        whole = header or any(getattr(record, name, None) is not None for name in _OPTIONAL)
        own = self._header if whole else self._short_header
        out.write(own if header is None else header)
        try:
            fastavro.schemaless_writer(out, self._known[own], _plain(record))
        except (TypeError, ValueError, AttributeError, OverflowError) as error:
            raise BadRecord(f"a field has the wrong type: {str(error)[:200]}") from error
        return out.getvalue()

    def decode(self, data: bytes | None, headers: Headers = (), sent_at: int = 0) -> Record:
        """`headers` are the Kafka record's, which may name its schema or hold its fields.

        `sent_at` dates a record whose timestamp is missing, or 0 as many clients leave it.
        """
        record = self._decode(data or b"", list(headers))
        record.timestamp = record.timestamp or sent_at
        return record

    def _decode(self, data: bytes, headers: list[tuple[str, bytes | None]]) -> Record:
        takes_images = issubclass(self._kind, ImageRequest)
        if takes_images and data[:10] in self._known:  # its headers may be a stale copy
            return self._from_avro(data, None)
        given = header_fields(headers)
        if found := _JSON.match(data):
            return self._from_fields(json_object(data[found.start(1) :]) | given)
        if takes_images and any(is_field(name) for name, _ in headers):
            return self._from_fields(given, data or None)
        if not data:
            raise BadRecord("its value is null or empty")
        try:
            record = self._from_avro(data, _named_in(headers))
        except BadRecord:
            if not (takes_images and _IMAGE.match(data)):
                raise
            if self._kind is LabelledImage:
                raise BadRecord("it is an image with no srda-label header") from None
            return self._from_fields({}, data)
        if given and self._kind is Prediction:
            return replace(record, **record_fields(Prediction, given))
        return record

    def _from_fields(self, given: dict[str, Any], image: bytes | None = None) -> Record:
        fields: dict[str, Any] = {"timestamp": 0} | record_fields(self._kind, given)
        raw: dict[str, Any] = {"image": image} if image else {}
        try:
            record = self._kind(**fields, **raw)
        except TypeError as error:
            raise BadRecord(f"a field is missing, or given twice: {error}") from None
        self.encode(record)  # which refuses all that Avro could not have held
        return record

    def _from_avro(self, data: bytes, named: SchemaId | None) -> Record:
        for start, writer in self._readings(data, named):
            stream = io.BytesIO(data)
            stream.seek(start)
            try:
                fields: Any = fastavro.schemaless_reader(
                    stream, writer, None if id(writer) in self._native else self._own
                )
            except Exception:  # fastavro has no one error type for malformed input
                continue
            if stream.tell() == len(data):
                for name, build in _NESTED.items():
                    if fields.get(name) is not None:
                        fields[name] = build(fields[name])
                if unit := self._units.get(id(writer)):
                    fields["timestamp"] = _microseconds(fields["timestamp"], unit)
                return self._kind(**fields)
        raise BadRecord(self._diagnosis(data, named))

    def _readings(self, data: bytes, named: SchemaId | None) -> Iterator[tuple[int, Any]]:
        """Where the body may start, and under which writer's schema."""
        # A fingerprint comes first: it is part of the value, and a header may be a stale copy.
        if data[:10] in self._known:
            yield 10, self._known[data[:10]]
            return
        if named is not None and (schema := self._look_up(named)):
            yield 0, schema
        if data.startswith(_SINGLE_OBJECT):
            return
        if data[0] == 0 and len(data) > 5:
            if self._registry is None:
                yield from ((5, schema) for schema in self._known.values())
            elif (id := _schema_id(data[:5])) and (schema := self._look_up(id)):
                yield 5, schema
        # A bare record can begin with a zero too.
        yield from ((0, schema) for schema in self._known.values())

    def _look_up(self, name: SchemaId) -> Any:
        if self._registry and name not in self._registered and (schema := self._registry(name)):
            writer = self._registered[name] = _parse(schema)
            self._units[id(writer)] = _time_unit(schema)
        return self._registered.get(name)

    def _diagnosis(self, data: bytes, named: SchemaId | None) -> str:
        if data.startswith(_SINGLE_OBJECT) and len(data) > 10 and data[:10] not in self._known:
            return f"unknown schema {data[2:10].hex()}; list it under `schemas` in the Kafka config"
        if data[:1] in b"{[":
            return "it looks like JSON, but is not an object with names in double quotes"
        problem = f"its {len(data)} bytes are not exactly one Avro {self._kind.__name__}"
        id = named or (_schema_id(data[:5]) if len(data) > 5 else None)
        if id and id not in self._registered:
            problem += f", or Confluent schema {id} is unknown"
        return problem


def _schema_id(tag: bytes) -> SchemaId | None:
    """A version byte, then a positive 32-bit number or a GUID. None if no registry gives such ids.

    >>> _schema_id(bytes.fromhex("0000000007")), _schema_id(bytes.fromhex("00ffffffff"))
    (7, None)
    """
    if len(tag) == 5 and tag[0] == 0:
        return number if (number := int.from_bytes(tag[1:], signed=True)) > 0 else None
    return UUID(bytes=tag[1:]) if len(tag) == 17 and tag[0] == 1 else None


def _named_in(headers: Headers) -> SchemaId | None:
    return _schema_id(dict(headers).get(SCHEMA_HEADER) or b"")  # the last of that name


def _parse(schema: Schema) -> Any:
    # Logical types would come back as datetime or UUID objects; the records hold raw values.
    bare = json.loads(to_parsing_canonical_form(schema))
    return fastavro.parse_schema(bare)


def _time_unit(schema: Schema) -> str:
    """The logical type of its timestamp: on the field, on its type, or in a branch of a union."""
    for field in schema.get("fields", ()):
        if field["name"] == "timestamp":
            types = field["type"] if isinstance(field["type"], list) else [field["type"]]
            units = [each.get("logicalType") for each in [field, *types] if isinstance(each, dict)]
            return next(filter(None, units), "")
    return ""


def _microseconds(time: int, unit: str) -> int:
    """A fingerprint leaves logical types out, so srda's own records can pass for that schema's.

    Their times are a thousand times too large or small to be in its unit, and stay as they are.
    """
    if unit in _MILLISECONDS and time < IN_MILLISECONDS.stop:
        return time * 1000
    return time // 1000 if unit in _NANOSECONDS and time >= IN_MILLISECONDS.stop * 1000 else time


def _plain(value: Any) -> Any:
    """Like dataclasses.asdict, without its deep copies."""
    if isinstance(value, list):
        return [_plain(item) for item in value]
    if isinstance(value, tuple):
        return Box(*value)._asdict()
    if is_dataclass(value):
        fields = {name: getattr(value, name) for name in value.__dataclass_fields__}
        return fields | {name: _plain(fields[name]) for name in _NESTED if fields.get(name)}
    return value
