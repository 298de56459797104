"""Take the light install's metadata from srda's own, so that no list is kept twice."""

import tomllib
from pathlib import Path
from typing import Any

from hatchling.metadata.plugin.interface import MetadataHookInterface
from packaging.requirements import Requirement


class FromSrda(MetadataHookInterface):
    def update(self, metadata: dict[str, Any]) -> None:
        srda = tomllib.loads(Path(self.root, "../../pyproject.toml").read_text())["project"]
        metadata |= {field: srda[field] for field in metadata["dynamic"]}
        metadata["version"] += "+light"
        needed = {Requirement(each).name: each for each in srda["dependencies"]}
        for name in self.config["without"]:
            del needed[name]
        metadata["dependencies"] = list(needed.values())
