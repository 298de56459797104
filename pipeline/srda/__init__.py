"""An image classifier that learns new classes from a live stream, in one pass."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from srda.estimators import SLDA, SQDA, SRDA
    from srda.hosts.runners import Runner
    from srda.inference.classifier import Classifier
    from srda.jobs import answer, learn
    from srda.ledger.edit_checks import Refused
    from srda.model import Model
    from srda.operations.adapt import adapt
    from srda.operations.rebuild import rebuild

__all__ = [
    "SLDA",
    "SQDA",
    "SRDA",
    "Classifier",
    "Model",
    "Refused",
    "Runner",
    "adapt",
    "answer",
    "learn",
    "rebuild",
]

_HOMES = {
    **dict.fromkeys(["SLDA", "SQDA", "SRDA"], "estimators"),
    **dict.fromkeys(["answer", "learn"], "jobs"),
    "Classifier": "inference.classifier",
    "Model": "model",
    "Refused": "ledger.edit_checks",
    "Runner": "hosts.runners",
    "adapt": "operations.adapt",
    "rebuild": "operations.rebuild",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that each command imports only what it uses.
    if name not in _HOMES:
        raise AttributeError(f"module 'srda' has no attribute {name!r}")
    return getattr(importlib.import_module(f"srda.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    """For a notebook's completion."""
    return __all__
