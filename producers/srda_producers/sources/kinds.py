"""Tell what kind of file something is, by its first bytes and its name."""

import posixpath
import re
from pathlib import Path

import filetype

HEAD_BYTES = 1024
WHAT_IS_READ = (
    "srda reads images, videos, folders, zip and tar archives, CSV, .xlsx, JSON Lines and Parquet "
    "tables, and COCO, Pascal VOC and Label Studio annotations"
)
LABEL_FILES = {"csv", "tsv", "xlsx", "xlsm", "json", "jsonl", "ndjson", "xml", "parquet"}
COMPRESSED = {"gz", "bz2", "xz"}
RAW = {"cr2", "cr3", "nef", "arw", "dng", "raf", "orf", "rw2", "pef", "srw"}
# With the formats that srda cannot decode, so that those are rejected by name and not skipped.
PICTURES = RAW | {
    *("jpg", "jpeg", "jpe", "jfif", "png", "apng", "webp", "tif", "tiff", "bmp", "gif", "avif"),
    *("heic", "heif", "hif", "ppm", "pgm", "pbm", "pnm", "jp2", "j2k", "jpx", "jxl", "jxr", "dcm"),
    *("psd", "svg", "exr", "tga", "fits"),
}
_VIDEOS = {"mp4", "m4v", "mov", "mkv", "webm", "avi", "mpg", "mpeg", "wmv", "flv", "mts", "m2ts"}
# Those that `filetype` lacks or mistakes.
_SIGNATURES = {
    rb"PK\x03\x04": "zip",  # it takes one whose first class is xl or word for a document
    rb"(?s)G.{187}G.{187}G.{187}G": "mts",
    rb"PAR1": "parquet",
    rb"P[1-6]\s+[#\d]": "pnm",
    rb"II\+\0|MM\0\+": "tif",
    rb"\x89HDF": "h5",
    rb"version https://git-lfs": "lfs",
    rb"(?i)\s*<(!doctype )?html": "html",
}
_UNPACK = "; unpack it and give the folder"
_DESCRIPTIONS = {
    "7z": "a 7-Zip archive" + _UNPACK,
    "rar": "a RAR archive" + _UNPACK,
    "zst": "compressed with Zstandard; unpack it first",
    "lz4": "compressed with LZ4; unpack it first",
    "lfs": "a Git LFS pointer; fetch the real file with `git lfs pull`",
    "html": "a web page, as a failed download leaves; download the file again",
    "xls": "an Excel 97 workbook; save it as .xlsx",
    "ods": "an OpenDocument spreadsheet; save it as .xlsx",
    "txt": "plain text; a list of files needs a header row, and a name that ends in .csv",
    "pdf": "a PDF document",
    "sqlite": "an SQLite database",
    "mat": "a MATLAB file",
    "mdb": "an LMDB database",
    "rec": "an MXNet RecordIO file",
    "avro": "an Avro file",
    **dict.fromkeys(["z01", "001"], "one part of a split archive" + _UNPACK),
    **dict.fromkeys(["h5", "hdf5"], "an HDF5 file"),
    **dict.fromkeys(["npy", "npz"], "a NumPy file; load it, and give its arrays in Python"),
    **dict.fromkeys(["arrow", "feather"], "an Arrow file; save it as Parquet"),
    **dict.fromkeys(["tfrecord", "tfrecords", "tfrec"], "a TFRecord file"),
    **dict.fromkeys(["pkl", "pickle", "pt", "pth"], "a pickle, which is never opened"),
    **dict.fromkeys(["yaml", "yml"], "YAML, as YOLO describes a data set; export it as COCO"),
}


def suffix_of(name: str) -> str:
    _, dot, suffix = name.rpartition(".")  # several times as fast as splitext
    return suffix.lower() if dot and "/" not in suffix else ""


def stem_of(name: str) -> str:
    return posixpath.splitext(name)[0]


def head_of(path: str | Path) -> bytes:
    """Nothing for what cannot be read, or is no regular file: opening a pipe would wait."""
    try:
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return file.read(HEAD_BYTES)
    except OSError:
        pass
    return b""


def kind_of(name: str, head: bytes) -> str:
    """A file's kind: "image", "video", or the usual suffix of what it holds.

    >>> kind_of("pets.tar", b"PK\\3\\4"), kind_of("cars.csv", b"BMW,Audi")
    ('zip', 'csv')
    """
    suffix = suffix_of(name)
    kind = next((kind for start, kind in _SIGNATURES.items() if re.match(start, head)), None)
    if head[257:262] == b"ustar":
        kind = "tar"
    # Text has no such bytes, and may begin with the letters of a short signature.
    elif not kind and re.search(rb"[\0-\x08]", head) and (found := filetype.guess(head)):
        kind = "video" if found.mime.startswith("video/") else found.extension
    if kind in (None, "zip") and suffix in ("xlsx", "xlsm", "docx", "npz", "pt", "pth", "ods"):
        return suffix
    if suffix in PICTURES and kind not in ("zip", "tar"):  # if it is none, the decoder says so
        return "image"
    kind = kind or suffix
    return "image" if kind in PICTURES else "video" if kind in _VIDEOS else kind


def described(kind: str) -> str:
    """What follows "it is" in a message about a file that srda does not read."""
    return _DESCRIPTIONS.get(kind, f"a .{kind} file" if kind else "of no known kind")
