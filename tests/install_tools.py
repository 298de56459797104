"""Install the real programs that the tests and the linter run, into .tools. It needs only Python.

Name the parts to install, or none for all of them.
"""

import os
import platform
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version
from pathlib import Path

from srda.hosts.pyflink.install import install as install_pyflink
from srda.local import conda
from srda.local.jars import kafka_jars, pinned_jars

TOOLS = Path(__file__).parent.parent / ".tools"
_CONSOLE_PRODUCER = (
    "org.apache.kafka:kafka-tools:4.3.2 "
    "c06b8383928fd01ec35707a4b73c42a40f18fc4ea732385d4d1d131a291ab7d1"
)


def linters():
    conda.install(TOOLS / "linters", "biome=2.4")


def services():
    conda.install(TOOLS / "conda", "seaweedfs", "docker-compose", "actionlint", "kubernetes-client")


def prism():
    """Beam's portable runner, which conda-forge does not have, so it is compiled."""
    go = conda.install(TOOLS / "compiler", "go-nocgo>=1.26") / "go"
    package = f"github.com/apache/beam/sdks/v2/go/cmd/prism@v{version('apache-beam')}"
    quicker = ["-trimpath", "-gcflags=all=-dwarf=false", "-ldflags=-s -w"]
    settings = {"GOBIN": str(TOOLS / "go"), "GOROOT": "", "CGO_ENABLED": "0"}
    subprocess.run([go, "install", *quicker, package], env=os.environ | settings, check=True)


def kafka():
    """Gives the jars of the broker and of its console producer."""
    return kafka_jars() + pinned_jars([_CONSOLE_PRODUCER])


def flink():
    """Gives Flink's own jars. It also fetches Java, on a machine that has none."""
    return sorted(install_pyflink().glob("pyflink/lib/*.jar"))


def browser():
    """Chromium, which conda-forge does not have: Debian's for root, and otherwise Playwright's."""
    if find_browser():
        return
    if os.geteuid() == 0 and platform.freedesktop_os_release()["ID"] == "debian":
        subprocess.run(["apt-get", "update", "-qq"], check=True)
        install = ["apt-get", "install", "-y", "-qq", "--no-install-recommends", "chromium"]
        subprocess.run(install, env=os.environ | {"DEBIAN_FRONTEND": "noninteractive"}, check=True)
    else:
        install = [sys.executable, "-m", "playwright", "install", "--no-shell", "chromium"]
        place = {"PLAYWRIGHT_BROWSERS_PATH": str(TOOLS / "browsers")}
        subprocess.run(install, env=os.environ | place, check=True)


def find_browser():
    fetched = TOOLS.glob("browsers/chromium-*/chrome-linux*/chrome")
    return shutil.which("google-chrome") or shutil.which("chromium") or next(fetched, None)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (prism, flink, services, kafka, browser, linters)}
    with ThreadPoolExecutor(len(parts)) as pool:
        for installing in [pool.submit(parts[name]) for name in sys.argv[1:] or parts]:
            installing.result()
