"""Folders, archives and label files for the tests of sources."""

import io
import tarfile
import zipfile

from PIL import Image

from srda_producers.sources import open_source
from srda_schemas import DeadLetter


def picture(name):
    """A small PNG that tells whose it is."""
    Image.frombytes("L", (len(data := name.encode()), 1), data).save(out := io.BytesIO(), "PNG")
    return out.getvalue()


def files_of(files):
    """By name. A name alone stands for its own picture, and text for its UTF-8."""
    pairs = [each if isinstance(each, tuple) else (each, picture(each)) for each in files]
    return {name: data.encode() if isinstance(data, str) else data for name, data in pairs}


def written(root, *files):
    for name, data in files_of(files).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    return root


def zipped(path, *files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in files_of(files).items():
            archive.writestr(name, data)
    return path


def tarred(path, *files, mode="w", **options):
    with tarfile.open(path, mode, **options) as archive:
        for name, data in files_of(files).items():
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return path


def learned(source, **options):
    """Each picture's name and label, with its box if it has one. A rejection gives its reason."""
    found = []
    for entry in open_source(source, ordered=True, **options):
        record = entry.record(0) if options.get("labelled", True) else entry.request()
        if isinstance(record, DeadLetter):
            found.append(record.reason)
        else:
            name = Image.open(io.BytesIO(record.image)).tobytes().decode()
            label = getattr(record, "label", None)
            found.append(" ".join(str(each) for each in (name, label, record.box) if each))
    return found
