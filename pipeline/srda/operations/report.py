"""An evaluation as one HTML page, with no script and nothing to fetch."""

import base64
import io
from importlib.resources import files
from typing import Any

from PIL import Image

from srda.backbone.embedder import Embedder
from srda_schemas import ImageRequest

MOST_PICTURES = 5000  # about 40 MB
_SIDE = 192


class Report:
    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._pictures: dict[str, str] = {}  # by id, in base64

    def add_picture(self, request: ImageRequest) -> None:
        """Of an image that got a wrong answer."""
        if request.image is not None and len(self._pictures) < MOST_PICTURES:
            picture = Image.open(io.BytesIO(self._embedder.picture(request))).convert("RGB")
            picture.thumbnail((_SIDE, _SIDE))
            picture.save(small := io.BytesIO(), "JPEG")
            self._pictures[request.identity] = base64.b64encode(small.getvalue()).decode()

    def html(self, summary: dict[str, Any], source: str, model: str) -> str:
        import jinja2

        text = (files(__package__) / "report.html").read_text("utf-8")
        return jinja2.Template(text, autoescape=True).render(
            summary,
            source=source,
            model=model,
            pictures=self._pictures,
            most_pictures=MOST_PICTURES,
        )
