"""The record types. The .avsc file of the same name describes each field."""

import hashlib
import time
import unicodedata
import uuid
from dataclasses import dataclass, field
from numbers import Integral
from typing import Literal

from srda_schemas.box import Box
from srda_schemas.errors import BadRecord

MAX_LABEL_LENGTH = 256
MAX_ID_LENGTH = 1024
MAX_NOTES_LENGTH = 1_000_000  # a record's source and metadata together
MAX_LINK_LENGTH = 8192
MAX_PICTURE_BYTES = 100_000
_MAX_CHANGE_FIELD = 128
# As microseconds, these times lie between 1970 and 1973. Smaller ones only count, and have no unit.
IN_SECONDS, IN_MILLISECONDS = range(10**8, 10**11), range(10**11, 10**14)
_PICTURE_FORMATS = (b"\xff\xd8\xff", b"\x89PNG")

_last_time = 0


def now() -> int:
    """Microseconds since 1970 UTC. Never the same twice, so that a later call wins."""
    global _last_time
    _last_time = max(_last_time + 1, time.time_ns() // 1000)
    return _last_time


def content_id(data: bytes, box: Box | None = None) -> str:
    """The default identity of an image: the first 128 bits of its SHA-256, in hex."""
    whole = hashlib.sha256(data).hexdigest()[:32]
    return whole if box is None else box_id(whole, box)


def box_id(whole: str, box: Box) -> str:
    """The default identity of a box in the image whose own is `whole`."""
    return content_id(f"{whole}:{Box(*box)}".encode())


def clean_label(label: object) -> str:
    """The one spelling of a class name.

    >>> clean_label(" cafe\\u0301 ") == "café", clean_label(7)
    (True, '7')
    """
    if not (label is None or isinstance(label, str | Integral)):
        raise BadRecord(f"its label must be text or an integer, not {type(label).__name__}")
    text = "" if label is None else unicodedata.normalize("NFC", str(label))
    text = text.replace("\N{NO-BREAK SPACE}", " ").strip()
    if not text:
        raise BadRecord("it has no label")
    if len(text) > MAX_LABEL_LENGTH:
        raise BadRecord(f"its label is longer than {MAX_LABEL_LENGTH} characters")
    if not text.isprintable() and any(unicodedata.category(c) in ("Cc", "Cs") for c in text):
        raise BadRecord(f"its label {text!a} holds control characters or is not UTF-8")
    return text


@dataclass(slots=True)
class Embedding:
    backbone: str
    values: bytes = field(repr=False)
    dtype: Literal["float32", "float16"] = "float32"


@dataclass(slots=True, kw_only=True)
class ImageRequest:
    timestamp: int = field(default_factory=now)
    id: str | None = None
    image: bytes | None = field(default=None, repr=False)
    embedding: Embedding | None = None
    source: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    box: Box | None = None
    link: str | None = field(default=None, repr=False)  # it may be signed
    picture: bytes | None = field(default=None, repr=False)

    @property
    def content(self) -> bytes | None:
        return self.embedding.values if self.embedding else self.image

    @property
    def identity(self) -> str:
        return self.id or content_id(self.content or (self.link or "").encode(), self.box)

    @property
    def digest(self) -> bytes | None:
        """Tells one image from another under the same id. Each box is an image of its own."""
        content = self.content
        return None if content is None else bytes.fromhex(content_id(content, self.box))

    @property
    def notes_length(self) -> int:
        """The characters in its source and metadata."""
        if not self.metadata:
            return len(self.source)
        return len(self.source) + sum(len(f"{k}{v}") for k, v in self.metadata.items())

    def check(self, *, links: bool = False) -> None:
        """Refuse a combination of fields that has no meaning, and round the box in place.

        Only a record on its way to a topic may still hold a link, which is what `links` says.
        """
        if self.image is not None and self.embedding is not None:
            raise BadRecord("it holds both an image and an embedding; send one")
        if self.link is not None:
            if not links:
                raise BadRecord("it holds a link, and links are followed only in a Kafka topic")
            if self.content is not None:
                raise BadRecord("it holds a link as well as an image or an embedding; send one")
            if not 0 < len(self.link) <= MAX_LINK_LENGTH:
                raise BadRecord(f"its link is empty, or past {MAX_LINK_LENGTH:,} characters")
        if self.box is not None:
            self.box = Box.of(self.box)
            if self.content is None and self.link is None:
                raise BadRecord("it holds a box but no image")
        if (picture := self.picture) is not None:
            if self.embedding is None:
                raise BadRecord("its picture goes with an embedding; an image goes in image")
            if len(picture) > MAX_PICTURE_BYTES or not picture.startswith(_PICTURE_FORMATS):
                raise BadRecord(f"its picture is no JPEG or PNG within {MAX_PICTURE_BYTES:,} bytes")
        if (
            not (self.id or "").isascii()
            and self.identity != self.identity.encode(errors="replace").decode()
        ):
            raise BadRecord("its id is not UTF-8")
        if self.id and len(self.id) > MAX_ID_LENGTH:
            raise BadRecord(f"its id is longer than {MAX_ID_LENGTH} characters")
        if self.notes_length > MAX_NOTES_LENGTH:
            raise BadRecord(f"its source and metadata are past {MAX_NOTES_LENGTH:,} characters")


def new_change_id(version: int = 0) -> str:
    """It begins with a snapshot that came before it, which tells where to look for its receipt."""
    return f"{version}-{uuid.uuid4().hex}"


@dataclass(slots=True, kw_only=True)
class Change:
    id: str = field(default_factory=new_change_id)
    part: int = 0
    parts: int = 1
    topic_id: str = ""
    offsets: list[int] = field(default_factory=list)
    history: str = ""
    chunk: int = 0
    revision: str | None = None
    into: str | None = None
    alias: bool = False
    drop_alias: bool = False

    def check(self) -> None:
        names = (self.id, self.topic_id, self.history, self.revision or "", self.into or "")
        if not self.id or max(map(len, names)) > _MAX_CHANGE_FIELD:
            raise BadRecord(f"its change has no id, or a field past {_MAX_CHANGE_FIELD} characters")
        if not 0 <= self.part < self.parts or min([self.chunk, *self.offsets]) < 0:
            raise BadRecord("its change has a negative number, or a part past its last")


@dataclass(slots=True, kw_only=True)
class LabelledImage(ImageRequest):
    label: str | None = None
    correction: bool = False
    forget: bool = False
    rename_to: str | None = None
    change: Change | None = None

    @property
    def about_class(self) -> bool:
        return self.forget or self.rename_to is not None or self.drops_alias

    @property
    def drops_alias(self) -> bool:
        return self.change is not None and self.change.drop_alias

    def check(self, *, links: bool = False) -> None:
        """It also cleans the labels, in place."""
        ImageRequest.check(self, links=links)
        has_image = self.content is not None or self.link is not None
        if self.change:
            self.change.check()
        if self.label is not None or not self.correction or self.about_class:
            self.label = clean_label(self.label)
        if self.rename_to is not None:
            self.rename_to = clean_label(self.rename_to)
        if self.about_class:
            actions = self.forget + bool(self.rename_to) + self.drops_alias
            if self.id or has_image or actions > 1:
                raise BadRecord("it forgets or renames a class, so it may hold only the names")
        elif not has_image and not (self.correction and self.id):
            raise BadRecord("it holds no image or embedding, and is not a correction with an id")
        if self.timestamp < 0:
            raise BadRecord("its timestamp is negative")
        if IN_SECONDS.start <= self.timestamp < IN_MILLISECONDS.stop:
            unit = "seconds" if self.timestamp < IN_SECONDS.stop else "milliseconds"
            raise BadRecord(f"its timestamp seems to be in {unit}; send microseconds since 1970")


@dataclass(slots=True)
class Candidate:
    label: str
    probability: float


@dataclass(slots=True)
class Similar:
    """A taught image that looks like the one asked about."""

    id: str
    label: str
    source: str
    similarity: float


@dataclass(slots=True, kw_only=True)
class Prediction:
    """The fields after `timestamp` are not in the Avro schema: on Kafka, they travel as headers."""

    id: str
    label: str
    probability: float
    top: list[Candidate]
    unknown: bool
    version: int
    source: str = ""
    metadata: dict[str, str] = field(default_factory=dict)
    timestamp: int = field(default_factory=now)
    novelty: float = 0.0
    accepted: bool | None = None
    alarm: bool | None = None
    similar: list[Similar] = field(default_factory=list)
    box: Box | None = None  # the request's


@dataclass(slots=True)
class Origin:
    topic: str
    topic_id: str
    partition: int
    offset: int


@dataclass(slots=True, kw_only=True)
class DeadLetter:
    reason: str
    source: str = ""
    id: str | None = None
    origin: Origin | None = None
    timestamp: int = field(default_factory=now)

    def check(self) -> None:
        """Any dead letter is well formed."""

    def __str__(self) -> str:
        at = self.origin
        place = f"{at.topic} partition {at.partition} offset {at.offset}" if at else ""
        return f"{', '.join(filter(None, [place, self.source])) or self.id}: {self.reason}"
