"""Commit, find and collect snapshots and settings."""

import errno
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from srda.store.document import Checksummed
from srda.store.file_names import FILE, PACK, checksum, file_name, numbered, path_of
from srda.store.file_system import FileSystem
from srda.store.folder import Folder
from srda.store.manifest import LEARN, Checkpoint, Manifest, Settings
from srda.store.statistics import class_file_bytes
from srda_schemas import SrdaError

Result = TypeVar("Result")
Document = TypeVar("Document", bound=Checksummed)
Location = str | os.PathLike[str]

_NUMBERED = re.compile(r"(\d{12})\.jsonl")
_KEEP_SETTINGS = 20
LATEST = "latest.jsonl"  # a copy of the newest manifest
REWRITE_BYTES = 2**24  # erasing rewrites about this much of the ledger in one snapshot


class Missing(SrdaError):
    """A file is not there: collected, if a newer snapshot exists, else lost."""


class Damaged(SrdaError):
    pass


class Untaught(SrdaError):
    pass


class Store:
    def __init__(self, location: Location) -> None:
        self.file_system: FileSystem
        if str(location).startswith("s3://"):
            from srda.store.bucket import Bucket  # slow to import

            self.location = str(location).rstrip("/")
            self.file_system = Bucket(self.location)
        elif "://" in str(location):
            raise SrdaError("a model is kept in a folder or at s3://BUCKET/PATH")
        else:
            self.location = str(Path(location).absolute())
            self.file_system = Folder(self.location)
        self._parsed: dict[type, tuple[bytes, Any]] = {}

    def versions(self, folder: str = "snapshots") -> list[int]:
        matches = map(_NUMBERED.fullmatch, self.file_system.list(folder))
        return sorted(int(match[1]) for match in matches if match)

    def manifest(self, version: int | None = None) -> Manifest:
        """That snapshot's, or the newest."""
        return self.read(lambda manifest: manifest, version)

    def read(self, use: Callable[[Manifest], Result], version: int | None = None) -> Result:
        """Call `use` on a snapshot. If the newest is collected meanwhile, again on the next."""
        while True:
            versions = self.versions()
            if not versions:
                self.require_newest()
                raise SrdaError(f"there is no model at {self.location}; make one with `srda learn`")
            if version is not None and version not in versions:
                kept = ", ".join(map(str, versions))
                raise SrdaError(f"{self.location} has no snapshot {version}; it keeps {kept}")
            chosen = versions[-1] if version is None else version
            try:
                return use(self.document(Manifest, numbered("snapshots", chosen)))
            except Missing:
                if version is not None or self.versions()[-1:] == [chosen]:
                    raise

    def document(self, kind: type[Document], name: str) -> Document:
        data, last = self._bytes(name), self._parsed.get(kind)
        if last is None or last[0] != data:
            last = self._parsed[kind] = data, kind.from_bytes(data)
        if last[1] is None:
            raise self.damaged(name)
        return last[1]

    def file(self, name: str) -> bytes:
        match = FILE.fullmatch(name)
        if not match:
            raise SrdaError(f"a manifest in {self.location} names the foreign file {name!r}")
        data = self._bytes(f"files/{name}")
        if checksum(data) != match["checksum"]:
            raise self.damaged(f"files/{name}")
        return data

    def part(self, name: str, start: int, end: int) -> bytes:
        """Some of a data file's bytes, which the caller must verify."""
        with self._reading(path := path_of(name)):
            return self.file_system.read_part(path, start, end)

    def stage(self, files: Mapping[str, bytes]) -> None:
        """Write data files, which mean nothing until a manifest names them."""
        with self._writing():
            self.file_system.write({path_of(name): data for name, data in files.items()})

    def staged(self, version: int, kind: str, data: bytes, suffix: str = "safetensors") -> str:
        """Write one data file, and give its name."""
        self.stage({(name := file_name(version, kind, suffix, data)): data})
        return name

    def commit(
        self,
        manifest: Manifest,
        files: Mapping[str, bytes],
        *,
        frees: bool = False,
        after_gap: bool = False,
    ) -> None:
        """Publish a snapshot: its new files first, then the manifest, which must not exist.

        Some of the disk is held back, which only a snapshot that `frees` more may use.
        `after_gap` allows that the manifest before it is lost.
        """
        with self._writing():
            self.file_system.reserve(0 if frees else _reserve(manifest))
        self.stage(files)
        with self._writing():
            # Collection frees old numbers, so creating one is not proof of being the newest.
            newest = max(self.versions(), default=manifest.version - 1)
            if newest >= manifest.version or (newest < manifest.version - 1 and not after_gap):
                raise FileExistsError
            self.file_system.put(
                numbered("snapshots", manifest.version), data := manifest.to_bytes()
            )
        self._parsed[Manifest] = data, manifest
        with suppress(OSError):  # the snapshot stands without its copy
            self.file_system.put(LATEST, data, replace=True)

    def restore_reserve(self) -> None:
        """After making room, hold back as much as there is room for."""
        with suppress(OSError):
            self.file_system.reserve(_reserve(self.manifest()))

    def latest_copy(self) -> Manifest | None:
        try:
            return self.document(Manifest, LATEST)
        except (Missing, Damaged):
            return None

    def require_newest(self) -> None:
        """Raise if the newest manifest has been lost, so that an older one passes for it."""
        copy = self.latest_copy()
        if copy and self.versions()[-1:] < [copy.version]:
            raise Missing(self._advice(numbered("snapshots", copy.version), "missing"))

    def checkpoint(self, role: str) -> Checkpoint:
        """How far the job of this role has come. The learner's is the newest manifest."""
        if role == LEARN:
            return self.manifest()
        known = f"{role}.jsonl" in self.file_system.list("marks")
        return self.document(Checkpoint, f"marks/{role}.jsonl") if known else Checkpoint()

    def save_checkpoint(self, role: str, checkpoint: Checkpoint) -> None:
        self.file_system.put(f"marks/{role}.jsonl", checkpoint.to_bytes(), replace=True)

    def damaged(self, path: str) -> Damaged:
        return Damaged(self._advice(path, "damaged"))

    def overtaken(self) -> SrdaError:
        return SrdaError(f"another job has written to {self.location}; run only one")

    def untaught(self) -> Untaught:
        return Untaught(f"the model at {self.location} holds no image yet; teach it some")

    def settings(self) -> Settings:
        versions = self.versions("settings")
        return (
            self.document(Settings, numbered("settings", versions[-1])) if versions else Settings()
        )

    def change_settings(self, change: Callable[[Settings], dict[str, Any]]) -> Settings:
        """`change` gives the fields to replace. It is called again if another writer came first."""
        while True:
            old = self.settings()
            new = old.model_copy(update=change(old) | {"version": old.version + 1})
            with suppress(FileExistsError):
                self.file_system.put(numbered("settings", new.version), new.to_bytes())
                self.file_system.delete(numbered("settings", max(0, new.version - _KEEP_SETTINGS)))
                return new

    def is_being_collected(self, version: int) -> bool:
        """Asked after pinning it. If not, whoever collects next will see the pin."""
        for name in self.file_system.list("collecting"):
            oldest, *kept = map(int, re.findall(r"\d+", name) or [0])
            if version < oldest and version not in kept:
                return True
        return False

    def collect(self, oldest: int, also: Collection[int] = ()) -> None:
        """Delete the snapshots before `oldest` and their files, but for pins and `also`."""
        versions = self.versions()
        # It may be gone already, and its manifest is what shows which old files are still in use.
        oldest = min(version for version in versions if version >= oldest)
        # Say what will go before reading the pins: then either this sees a pin, or its maker this.
        notices = self.file_system.list("collecting")
        if set(versions[: versions.index(oldest)]) - set(also):
            notices.append("-".join(map(str, [oldest, *also])))
            with suppress(OSError):  # a disk too full for this is too full for a pin
                self.file_system.put(f"collecting/{notices[-1]}", b"", replace=True)
        kept = {oldest, *also, *self.settings().pins}.intersection(versions)
        manifests = {version: self.manifest(version) for version in kept}
        for version in versions:
            if version < oldest and version not in kept:
                self.file_system.delete(numbered("snapshots", version))
        # A file that one snapshot drops is used by no later one, since a rollback collects.
        self._delete(self._data_files(manifests[oldest])[0], manifests.values())
        for name in notices:
            self.file_system.delete(f"collecting/{name}")

    def delete_unpublished(self) -> None:
        """What a writer that failed has left. Only for the model's one writer to call."""
        # After a rewind, a pinned snapshot has packs of chunks that seem yet to come.
        pinned = map(self.manifest, set(self.settings().pins).intersection(self.versions()))
        self._delete(self._data_files(self.manifest())[1], pinned)

    def _data_files(self, manifest: Manifest) -> tuple[list[str], list[str]]:
        """The names of those written for this snapshot or before it, and of those written since."""
        before: list[str] = []
        since: list[str] = []
        for folder, pattern in (("files", FILE), ("pictures", PACK)):
            for match in filter(None, map(pattern.fullmatch, self.file_system.list(folder))):
                chunk = int(match.groupdict().get("chunk", 0))
                later = int(match["version"]) > manifest.version or chunk > manifest.chunk
                (since if later else before).append(match.string)
        return before, since

    def _delete(self, names: list[str], kept: Iterable[Manifest]) -> None:
        """Those of the data files that none of the kept snapshots needs."""
        needed = set[str]().union(*(manifest.files_and_packs() for manifest in kept))
        for name in names:
            if name not in needed:
                self.file_system.delete(path_of(name))

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except FileExistsError:
            raise self.overtaken() from None
        except OSError as error:
            advice = "fix that and run this again"
            if is_full(error):
                advice = (
                    "make room (`srda compact`, `unpin` and `forget` still work) and run this again"
                )
            raise SrdaError(
                f"cannot write to {self.location}: {error.strerror or error}; the last snapshot "
                f"is intact, so {advice}"
            ) from error

    def _bytes(self, name: str) -> bytes:
        with self._reading(name):
            return self.file_system.read(name)

    @contextmanager
    def _reading(self, name: str) -> Iterator[None]:
        try:
            yield
        except FileNotFoundError:
            raise Missing(self._advice(name, "missing")) from None

    def _advice(self, name: str, state: str) -> str:
        advice = f"{self.location}/{name} is {state}; run `srda check --repair`"
        folder, _, file = name.partition("/")
        if folder not in ("files", "snapshots"):
            return advice
        if earlier := [version for version in self.versions() if 0 < version < int(file[:12])]:
            advice += f", or use the last snapshot without it: --snapshot {earlier[-1]} reads it, "
            advice += f"and `srda rollback {earlier[-1]} --rewind` learns on from it"
        return advice


def is_full(error: OSError) -> bool:
    return error.errno in (errno.ENOSPC, errno.EDQUOT)


def _reserve(manifest: Manifest) -> int:
    """Bytes enough to forget a class: a few matrices, two manifests and some files to rewrite."""
    width, ledger = manifest.backbone.width, manifest.ledger_rows
    if not ledger:
        return 0
    segments = sum(each.size or 3 * width * each.rows for each in manifest.segments)
    # The ledger is rewritten first and the pictures after it, so the same room serves both.
    rewritten = min(max(segments, sum(pack.size for pack in manifest.packs)), 3 * REWRITE_BYTES)
    matrices = 4 * width**2 + 2 * class_file_bytes(width)
    return matrices + 1000 * len(manifest.classes) + rewritten + 2**17
