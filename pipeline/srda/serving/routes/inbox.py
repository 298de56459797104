"""The images that wait for a label."""

from fastapi import Depends, FastAPI, Response
from pydantic import Field

from srda.operations.inbox import Group
from srda.serving.routes.browsing import picture_response
from srda.serving.routes.changes import Accepted, Body
from srda.serving.service import Service


class Chosen(Body):
    ids: list[str] = Field(min_length=1)


class Labelled(Chosen):
    label: str


def add_routes(app: FastAPI, service: Service) -> None:
    model, writable = service.model, [Depends(service.require_writable)]

    @app.get("/inbox")
    async def groups() -> list[Group]:
        """The images in groups by likeness, first the group whose label would teach most."""
        return await service.explain(model.inbox.groups)

    @app.get("/inbox/{id:path}/picture", response_class=Response)
    def waiting_picture(id: str) -> Response:
        return picture_response(model.inbox.picture(id))

    @app.post("/inbox/label", status_code=202, dependencies=writable)
    async def label(body: Labelled) -> Accepted:
        """Learn these images under one label."""
        return Accepted.of(await service.write(lambda: model.inbox.label(body.ids, body.label)))

    @app.post("/inbox/dismiss", dependencies=writable)
    async def dismiss(body: Chosen) -> dict[str, int]:
        """Erase these images without learning them."""
        return {"dismissed": await service.write(lambda: model.inbox.dismiss(body.ids))}

    @app.post("/inbox/restore", dependencies=writable)
    async def restore(body: Chosen) -> dict[str, int]:
        """Put back images that were labelled, and have since been retracted."""
        return {"restored": await service.write(lambda: model.inbox.restore(body.ids))}
