"""Hold the images of a compressed source on disk, so that they can be read in any order."""

from collections.abc import Callable, Sequence
from pathlib import Path

from srda_producers.pictures import check_size
from srda_producers.sources.entry import Refused, Slices
from srda_schemas import BadRecord, SrdaError

# A small file can unpack to terabytes, so each limit is a fixed part plus a multiple of its size.
# This one bounds time. Blank frames are honest, and gzip packs them up to 1,032 times.
UNPACKED_BYTES, UNPACKED_TIMES = 2**30, 2000
# This one bounds the temporary file and the list of entries together.
KEPT_BYTES, KEPT_TIMES = 2**28, 100
ENTRY_BYTES = 512  # about the memory of one entry


class Quota:
    def __init__(self, source: Path, packed: int, fixed: int, times: int, verb: str) -> None:
        self._left = fixed + times * packed
        self._refusal = (
            f"{source} {verb} more than the limit of {fixed >> 20:,} MiB plus {times:,} times "
            "its own size; if you trust it, unpack its images and give their folder"
        )

    def require(self, size: int) -> None:
        if size > self._left:
            raise SrdaError(self._refusal)

    def spend(self, size: int) -> None:
        self.require(size)
        self._left -= size


class Spool:
    """Images are compressed again, so the spool is about as large as its source."""

    def __init__(self, files: Sequence[Path]) -> None:
        import pyarrow  # slow to import

        source = files[0] if len(files) == 1 else files[0].parent
        packed = sum(file.stat().st_size for file in files)
        self.unpacked = Quota(source, packed, UNPACKED_BYTES, UNPACKED_TIMES, "unpacks to")
        self.kept = Quota(source, packed, KEPT_BYTES, KEPT_TIMES, "needs working space of")
        self._slices, self._codec = Slices(), pyarrow.Codec("zstd", 1)

    def add(self, size: int, unpack: Callable[[], bytes]) -> Callable[[], bytes]:
        """The reader of an image of `size` bytes. One that is too large is never unpacked."""
        self.unpacked.spend(size)  # even then, since passing over it takes as long
        try:
            check_size(size)
        except BadRecord as error:
            return Refused(error)
        packed = self._codec.compress(unpack(), asbytes=True)
        self.kept.spend(len(packed))
        read = self._slices.append(packed)
        return lambda: self._codec.decompress(read(), size, asbytes=True)
