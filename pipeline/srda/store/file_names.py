"""A data file's name says when it came, so that it can be collected, and holds its checksum."""

import hashlib
import re

from srda_schemas import SrdaError

FILE = re.compile(r"(?P<version>\d{12})-[a-z]+-(?P<checksum>[0-9a-f]{32})\.[a-z]+")
PACK = re.compile(r"(?P<version>\d{12})-(?P<chunk>\d{12})-(?P<checksum>[0-9a-f]{32})\.pack")


def checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def file_name(version: int, kind: str, suffix: str, data: bytes) -> str:
    """`version` is that of the snapshot that brings the file."""
    return f"{version:012d}-{kind}-{checksum(data)}.{suffix}"


def pack_name(version: int, chunk: int, index: bytes) -> str:
    """A worker cannot know which snapshot will bring its pack, so it names its chunk instead."""
    return f"{version:012d}-{chunk:012d}-{checksum(index)}.pack"


def pack_checksum(name: str) -> str:
    if not (match := PACK.fullmatch(name)):
        raise SrdaError(f"a manifest names the foreign file {name!r}")
    return match["checksum"]


def path_of(name: str) -> str:
    """Where in the store a data file lies."""
    return f"pictures/{name}" if name.endswith(".pack") else f"files/{name}"


def numbered(folder: str, version: int) -> str:
    return f"{folder}/{version:012d}.jsonl"
