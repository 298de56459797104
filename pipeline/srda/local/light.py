"""The light install, infra/light, leaves out the libraries that only learning needs."""

from collections.abc import Iterator
from contextlib import contextmanager

from srda_schemas import SrdaError


@contextmanager
def explaining_light_install() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        from importlib.metadata import version  # slow to import

        library = (error.name or "").partition(".")[0]
        if library.startswith("srda") or not version("srda").endswith("+light"):
            raise
        raise SrdaError(
            f"this needs {library}, which the light install leaves out: it answers only from a "
            "model that `srda export` wrote. For all else use the full install, `pip install .`"
        ) from error
