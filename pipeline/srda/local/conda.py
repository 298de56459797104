"""Install programs from conda-forge into a folder, with no conda or micromamba."""

import asyncio
import os
import sys
from contextlib import closing
from pathlib import Path

from filelock import FileLock

from srda.local.cache import cache_folder
from srda.local.supervised import Supervised
from srda_schemas import SrdaError


def is_installed(folder: Path, *packages: str) -> bool:
    receipt = folder / "installed"
    return receipt.exists() and receipt.read_text() == "\n".join(packages)


def install(folder: Path, *packages: str) -> Path:
    """Unless they are there already. Gives the folder that holds their programs."""
    if not is_installed(folder, *packages):
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "lock"):
            if not is_installed(folder, *packages):
                _install_in_child(folder.absolute(), packages)
                (folder / "installed").write_text("\n".join(packages))
    return folder / "bin"


def _install_in_child(folder: Path, packages: tuple[str, ...]) -> None:
    """The installer needs an event loop of its own, which a notebook's thread cannot give."""
    from importlib.metadata import distribution  # slow to import

    distribution("py-rattler")  # the light install lacks it, which is no fault of the network
    command = [sys.executable, "-P", "-m", __name__, str(folder), *packages]
    with (
        (folder / "install.log").open("wb") as log,
        closing(Supervised(command, log)) as child,
    ):
        if child.process.wait():
            raise SrdaError(
                f"cannot install {', '.join(packages)} from conda-forge; "
                f"check the network (see {log.name})"
            )


async def _install(folder: str, *packages: str) -> None:
    import rattler

    cache = cache_folder("conda")
    records = await rattler.solve(
        ["conda-forge"],
        packages,
        gateway=rattler.Gateway(cache / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, folder, cache / "packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(_install(*sys.argv[1:]))
    os._exit(0)  # the library's threads can crash an interpreter that is shutting down
