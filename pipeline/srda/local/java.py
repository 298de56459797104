"""What starting Kafka or Flink needs: a Java that is new enough, and a port."""

import logging
import os
import re
import shutil
import socket
import subprocess
from pathlib import Path

from srda.local import conda
from srda.local.cache import cache_folder
from srda_schemas import SrdaError

MIN_JAVA = 17
HOST = "127.0.0.1"

log = logging.getLogger(__name__)


class NoJava(SrdaError):
    pass


def find_java() -> str:
    """That of JAVA_HOME, if it is set. Otherwise the PATH's, or else one in srda's cache."""
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=Path(home, "bin") if home else None)
    if java and _version(java) >= MIN_JAVA:
        return java
    if home:
        raise NoJava(f"this needs Java {MIN_JAVA} or newer; unset JAVA_HOME, or point it at one")
    folder, package = cache_folder("java"), f"openjdk={MIN_JAVA}"
    if not conda.is_installed(folder, package):
        log.info("Downloading Java %d (220 MB), once", MIN_JAVA)
    try:
        return str(conda.install(folder, package) / "java")
    except SrdaError as error:
        raise NoJava(f"this needs Java {MIN_JAVA} or newer, and srda {error}") from error


def _version(java: str) -> int:
    said = subprocess.run([java, "-version"], capture_output=True, text=True).stderr
    return int(found[1]) if (found := re.search(r'version "(\d+)', said)) else 0


def free_port(wanted: int = 0) -> int:
    """A JVM binds it seconds later, and the system must give it to nobody else meanwhile.

    So it is left in TIME_WAIT, where for a minute only a server that asks for it by number gets it.
    """
    try:
        with (
            socket.create_server((HOST, wanted)) as probe,
            socket.create_connection(probe.getsockname()),
        ):
            probe.accept()[0].close()
            return probe.getsockname()[1]
    except OSError as error:
        raise SrdaError(
            f"port {wanted} is in use or not allowed; choose another with --port"
        ) from error
