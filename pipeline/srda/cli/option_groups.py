"""Give several commands the same options, which reach each of them as one value."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from typing import Any

Command = Callable[..., None]


def option_group(
    name: str, make: Callable[..., object], without: Collection[str] = ()
) -> Callable[[Command], Command]:
    """A decorator that shows `make`'s parameters in place of the command's parameter `name`."""
    added = [
        each for each in inspect.signature(make).parameters.values() if each.name not in without
    ]

    def decorate(command: Command) -> Command:
        @wraps(command)
        def run(**arguments: Any) -> None:
            value = make(**{each.name: arguments.pop(each.name) for each in added})
            command(**arguments, **{name: value})

        own = [each for each in inspect.signature(command).parameters.values() if each.name != name]
        parameters = [*own, *added]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        return run

    return decorate
