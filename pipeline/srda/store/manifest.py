"""What a store says about itself. The manifest alone says what a snapshot holds."""

import uuid
from typing import Any, Literal, NamedTuple

from pydantic import Field, model_validator

from srda.backbone.spec import BackboneSpec
from srda.scoring.rule import Rule
from srda.store.document import Checksummed, Strict
from srda.store.edits import Edit
from srda.store.format_1 import upgraded_manifest
from srda_schemas import now

LEARN = "learn"  # the role of the one job that writes snapshots
NO_WEIGHT = -1e300  # the log of zero; JSON has no infinity


def new_id() -> str:
    return uuid.uuid4().hex


class ClassLine(NamedTuple):
    """A class is its file's moments plus its `tail` newest signed rows in the ledger."""

    images: int = 0
    chunk: int = 0  # the last chunk that changed it
    file: str | None = None
    tail_start: int = 0  # the ledger row at which the tail begins
    tail: int = 0
    mass: float = 0.0  # log2 of the sum of weight × |vector|²
    peak: float = 0.0  # the highest mass since it was last built from its rows
    turnover: float = NO_WEIGHT  # log2 of the weight of all rows ever added or removed


class Segment(NamedTuple):
    file: str
    start: int
    rows: int
    rejected: int
    receipts: int = 0
    size: int = 0  # in bytes; 0 if format 1 wrote it

    @property
    def end(self) -> int:
        return self.start + self.rows


class Pack(NamedTuple):
    """A file of kept pictures."""

    file: str
    pictures: int
    size: int  # in bytes


class Rebuilding(Strict):
    """The snapshot of another model that is being copied under a new backbone."""

    model: str
    version: int
    history: str
    pinned: bool  # by the copy, which releases it when it is whole


class TopicOffsets(Strict):
    name: str
    offsets: dict[int, int]  # by partition, the next to read


class Checkpoint(Checksummed):
    """How far a job has come."""

    version: int = 0
    run: str = ""  # the job's run that wrote it
    chunk: int = 0  # the last chunk in it
    records: int = 0  # all that were read, repeats and rejects included
    backlog: int = 0  # records that the source still held
    topics: dict[str, TopicOffsets] = Field(default_factory=dict)  # by topic id


class Settings(Checksummed):
    """Versioned apart from the statistics, so that they can change while a learner runs."""

    version: int = 0
    rule: Rule = Rule()
    pins: list[int] = Field(default_factory=list)  # snapshots that are never collected
    serve: int | None = None  # the snapshot that readers use, in place of the newest


class Manifest(Checkpoint):
    format: Literal[2] = 2  # type: ignore[assignment]
    time: int  # microseconds since 1970 UTC
    backbone: BackboneSpec
    half_life: float | None = None  # seconds
    history: str = Field(default_factory=new_id)  # changes when the ledger is rolled back
    undo: int = 0  # the snapshot from which this run began; it is kept
    conflicts: int = 0
    outcomes: dict[str, int] = Field(default_factory=dict)  # records about images, by status
    edits: list[Edit] = Field(default_factory=list)  # in the order in which they were applied
    waiting: list[Edit] = Field(default_factory=list)  # until all that was sent before is read
    upstream: dict[str, dict[int, int]] = Field(default_factory=dict)  # offsets past `srda embed`
    erasing: bool = False  # the ledger may still hold forgotten images
    blanking: str | None = None  # lists rows that are erased, and not yet gone from every file
    pooled: str | None = None
    segments: list[Segment] = Field(default_factory=list)
    classes: dict[str, ClassLine] = Field(default_factory=dict)
    pictures: bool = False  # whether a small picture of each image is kept
    packs: list[Pack] = Field(default_factory=list)
    sweeping: bool = False  # the packs may still hold pictures of erased images
    weights: str | None = None  # the backbone's, if no hub has them
    onnx: str | None = None  # the backbone itself, in an export
    trained: str | None = None  # lists the vectors of the images that the backbone was trained on
    rebuilding: Rebuilding | None = None  # until the copy is whole

    @model_validator(mode="before")
    @classmethod
    def _upgrade(cls, fields: Any) -> Any:
        return upgraded_manifest(dict(fields)) if fields.get("format") == 1 else fields

    @property
    def counts(self) -> dict[str, int]:
        """Images by label, in label order, without the classes that corrections emptied."""
        return {label: line.images for label, line in sorted(self.classes.items()) if line.images}

    @property
    def images(self) -> int:
        return sum(line.images for line in self.classes.values())

    @property
    def rejected(self) -> int:
        return sum(segment.rejected for segment in self.segments)

    @property
    def ledger_rows(self) -> int:
        return self.segments[-1].end if self.segments else 0

    @property
    def pictured(self) -> int:
        """Pictures in the packs, where retracted images have theirs too."""
        return sum(pack.pictures for pack in self.packs)

    def successor(self, **changes: Any) -> "Manifest":
        """The next snapshot, for a change that is made outside any job's run."""
        own = {"version": self.version + 1, "undo": self.version, "time": now(), "run": new_id()}
        return self.model_copy(update=own | changes)

    def backbone_files(self) -> dict[str, str]:
        """By field, the files that go wherever the backbone goes."""
        names = {field: getattr(self, field) for field in ("weights", "onnx", "trained")}
        return {field: name for field, name in names.items() if name}

    def files(self) -> set[str]:
        """All that it names, but for the packs."""
        names = {self.pooled, self.blanking, *(line.file for line in self.classes.values())}
        names |= set(self.backbone_files().values())
        return {name for name in names if name} | {segment.file for segment in self.segments}

    def files_and_packs(self) -> set[str]:
        return self.files() | {pack.file for pack in self.packs}
