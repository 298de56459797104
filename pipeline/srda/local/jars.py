"""Fetch Kafka's jars once, and check them at every start."""

import logging
from concurrent.futures import ThreadPoolExecutor
from importlib.resources import files
from pathlib import Path

import pooch

from srda.local.cache import cache_folder
from srda_schemas import SrdaError

log = logging.getLogger(__name__)


def kafka_jars() -> list[Path]:
    return pinned_jars((files(__package__) / "jars.txt").read_text().splitlines())


def pinned_jars(lines: list[str]) -> list[Path]:
    """Each line is `GROUP:ARTIFACT:VERSION SHA256`, or a comment."""
    folder = cache_folder("jars")
    pinned = [line.split() for line in lines if not line.startswith("#")]
    jars = {folder / "{1}-{2}.jar".format(*name.split(":")): (name, sha) for name, sha in pinned}
    wanted = [jar for jar in jars if not jar.exists() or pooch.file_hash(jar) != jars[jar][1]]
    if wanted:
        from srda.local.maven import jar_url  # slow to import, so only for a download

        def fetch(jar: Path) -> None:
            name, sha256 = jars[jar]
            try:
                pooch.retrieve(jar_url(*name.split(":")), f"sha256:{sha256}", jar.name, folder)
            except (OSError, ValueError) as error:
                reason = " ".join(str(error).split())[:200]
                raise SrdaError(
                    f"cannot download {jar.name} ({reason}); check the network"
                ) from error

        log.info("Downloading Apache Kafka (44 MB), once")
        pooch.get_logger().setLevel(logging.WARNING)
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(fetch, wanted))
    return list(jars)
