"""Look at what the model holds: classes, images, pictures, and what a review finds."""

import threading
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, FastAPI, Query, Response

from srda.ledger.names import Unknown, class_of
from srda.operations import review
from srda.serving.errors import overloaded
from srda.serving.service import Result, Service
from srda.store.snapshot import Snapshot
from srda_producers.pictures import media_type
from srda_schemas import DeadLetter, Similar

TOTAL = "X-Total-Count"  # the header that says how long a paged list is
Limit = Annotated[int, Query(ge=1, le=10_000)]
Offset = Annotated[int, Query(ge=0, le=2**53)]


def picture_response(picture: bytes) -> Response:
    return Response(picture, media_type=media_type(picture))


def add_routes(app: FastAPI, service: Service) -> None:
    model, has_images = service.model, [Depends(service.require_images)]
    reviewing = threading.Lock()

    def name_of(label: str | None) -> str | None:
        return None if label is None else class_of(service.store.manifest(), label)

    def reviewed(use: Callable[[Snapshot], Result]) -> Result:
        if not reviewing.acquire(blocking=False):  # it reads the whole ledger
            raise overloaded()
        try:
            return service.read(use)
        finally:
            reviewing.release()

    @app.get("/classes")
    def classes() -> dict[str, int]:
        """Images by label."""
        return model.classes

    @app.get("/revisions")
    def revisions() -> dict[str, str]:
        """By label, what to send with an edit so that it is refused if the class has changed."""
        return model.revisions

    @app.get("/aliases")
    def aliases() -> dict[str, str]:
        """By alias, the name of its class."""
        return model.aliases

    @app.get("/images", dependencies=has_images)
    def images(
        response: Response,
        label: str | None = None,
        search: Annotated[str, Query(description="part of an id, a source or metadata")] = "",
        offset: Offset = 0,
        limit: Limit = 100,
    ) -> list[review.Image]:
        """A class's images, or all, newest first."""
        page = model.gallery.page(name_of(label), search=search, offset=offset, limit=limit)
        response.headers[TOTAL] = str(page.total)
        return [review.Image(i.id, i.label, i.source, i.metadata) for i in page.images]

    # An id may hold slashes.
    @app.get("/images/{id:path}/picture", response_class=Response, dependencies=has_images)
    def picture(id: str) -> Response:
        """The small picture that the model keeps of an image."""
        if (kept := model.gallery.picture(id)) is None:
            raise Unknown(f"the model keeps no picture of an image with the id {id[:100]!r}")
        return picture_response(kept)

    @app.get("/images/{id:path}/similar", dependencies=has_images)
    def similar(
        id: str, label: str | None = None, limit: Annotated[int, Query(ge=1, le=100)] = 10
    ) -> list[Similar]:
        """The other learned images that are most like this one, in one class or in all."""
        return model.similar_to(id, limit, label)

    @app.get("/suspects", dependencies=has_images)
    def suspects(label: str | None = None, limit: Limit = 50) -> list[review.Image]:
        """The likeliest mislabels."""
        name = name_of(label)
        return reviewed(lambda snapshot: review.suspects(snapshot, limit, name))

    @app.get("/review", dependencies=has_images)
    def findings(label: str | None = None, limit: Limit = 50) -> dict[str, list[Any]]:
        """The likeliest mislabels, the classes that are confused, and those that need images."""
        name = name_of(label)
        found = reviewed(lambda snapshot: review.findings(snapshot, limit, name))
        return {  # JSON would show named tuples as bare lists
            "suspects": found.suspects,
            "confusions": [each._asdict() for each in found.confusions],
            "needy": [each._asdict() for each in found.needy],
        }

    @app.get("/rejected")
    def rejected(response: Response, offset: Offset = 0, limit: Limit = 50) -> list[DeadLetter]:
        """Dead letters, newest first, but for those of files that have been learned since."""
        letters = model.gallery.rejected()
        response.headers[TOTAL] = str(len(letters))
        return letters[offset : offset + limit]
