"""Fetch Flink and PyFlink once, into the cache, and say how a process is to find them."""

import importlib.util
import logging
import os
import shutil
import sys
import sysconfig
import tempfile
from contextlib import closing
from pathlib import Path

from filelock import FileLock

from srda.local.cache import cache_folder
from srda.local.java import find_java
from srda.local.supervised import Supervised
from srda_schemas import SrdaError, content_id

VERSION = "2.2"  # of Flink, as requirements.txt pins it
REQUIREMENTS = Path(__file__).with_name("requirements.txt")

log = logging.getLogger(__name__)


def install() -> Path:
    """The folder of packages. It gets its name only when it is whole."""
    find_java()
    cache, pins = cache_folder("pyflink"), content_id(REQUIREMENTS.read_bytes())[:12]
    folder = cache / f"{sysconfig.get_config_var('SOABI')}-{pins}"
    if not folder.exists():
        with FileLock(cache / "lock"):
            if not folder.exists():
                for killed in cache.glob("partial-*"):
                    shutil.rmtree(killed, ignore_errors=True)
                with tempfile.TemporaryDirectory(prefix="partial-", dir=cache) as scratch:
                    _fetch(packages := Path(scratch, "packages"))
                    _adapt(packages)
                    packages.rename(folder)
    return folder


def environment() -> dict[str, str]:
    """For a Flink process, so that its Python is this one and imports what this does."""
    folder, logs = install(), cache_folder("logs/flink")
    home = folder / "pyflink"
    programs = [str(Path(each).parent) for each in (sys.executable, find_java())]
    return {
        "FLINK_HOME": str(home),
        **{f"FLINK_{name.upper()}_DIR": str(home / name) for name in ("conf", "lib", "opt")},
        "FLINK_LOG_DIR": str(logs),
        "FLINK_PID_DIR": str(logs),
        "PATH": os.pathsep.join([*programs, *os.get_exec_path()]),
        "PYTHONPATH": os.pathsep.join([str(folder), *filter(None, sys.path)]),
    }


def in_environment(*command: str | Path, **more: str) -> list[str]:
    """The command, as one that sets `environment()` for itself."""
    variables = environment() | more
    return ["env", *(f"{name}={value}" for name, value in variables.items()), *map(str, command)]


def _fetch(target: Path) -> None:
    if importlib.util.find_spec("pip"):
        client = [sys.executable, "-m", "pip", "install", "--disable-pip-version-check"]
    elif uv := shutil.which("uv"):
        client = [uv, "pip", "install", "--python", sys.executable]
    else:
        raise SrdaError("fetching Flink needs pip or uv; run `python -m ensurepip`")
    log.info("Downloading Apache Flink (320 MB), once")
    options = ["--no-deps", "--require-hashes", "--target", str(target), "-r", str(REQUIREMENTS)]
    with (
        (cache_folder("logs") / "pyflink-install.log").open("wb") as output,
        closing(Supervised([*client, *options], output)) as fetching,
    ):
        if fetching.process.wait():
            raise SrdaError(
                f"cannot install Flink; check the network and the package index (see {output.name})"
            )


def _adapt(packages: Path) -> None:
    # A JVM can load Python only once, so the jar that does it must outlive any one job.
    (jar,) = packages.glob("pyflink/opt/flink-python-*.jar")
    (packages / "pyflink/lib" / jar.name).symlink_to(f"../opt/{jar.name}")
    # PyFlink imports Beam if it can, which is slow, and its compiled code is for another release.
    (packages / "apache_beam.py").write_text('raise ImportError("Beam is hidden from PyFlink")\n')
