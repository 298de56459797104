"""Teach, correct, rename and forget."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Literal

from fastapi import Depends, FastAPI, Query, Request
from pydantic import BaseModel, ConfigDict, Field

from srda.ledger.edit_checks import Refused
from srda.ledger.outcomes import Outcome
from srda.ledger.receipts import Receipt
from srda.model import Model
from srda.serving.service import Service
from srda.serving.teaching import teach
from srda.serving.uploads import UPLOAD, uploads
from srda_schemas import LabelledImage, clean_label


@dataclass
class Accepted:
    ids: list[str]
    topic: str | None  # None: already in the model
    status: Literal["applied", "queued", "refused"]
    change: str | None  # if it went through a topic, what to follow it by
    outcomes: list[Outcome]

    @classmethod
    def of(cls, receipt: Receipt) -> "Accepted":
        ids = [outcome.id for outcome in receipt.outcomes if outcome.id]
        return cls(ids, receipt.topic, receipt.status, receipt.change, receipt.outcomes)


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Correction(Body):
    id: str = Field(min_length=1)
    label: str | None = Field(description="null takes the image out of the model")
    previous: str | None = Field(
        None, description="if given, refuse unless the image is in this class, or for null in none"
    )


class Forget(Body):
    label: str
    revision: str | None = Field(None, description="refuse unless the class still has this one")


class Rename(Forget):
    to: str
    alias: bool = Field(False, description="the old name goes on meaning the class")
    fold: bool = Field(True, description="false refuses if a class has the new name already")


class Unalias(Body):
    alias: str


def add_routes(app: FastAPI, service: Service) -> None:
    model, writable = service.model, [Depends(service.require_writable)]

    async def change(make: Callable[[], Receipt]) -> Accepted:
        return Accepted.of(await service.write(make))

    @app.post("/learn", openapi_extra=UPLOAD, status_code=202, dependencies=writable)
    async def learn(
        request: Request,
        label: str,
        correction: bool = False,
        partial: Annotated[bool, Query(description="refuse only the bad images")] = False,
        move: Annotated[bool, Query(description="false leaves known images where they are")] = True,
    ) -> Accepted:
        """Learn the images under a label: all of them, or if one is bad, none."""
        records = await uploads(request, LabelledImage, label=label, correction=correction)
        return await change(lambda: teach(model, records, partial=partial, move=move))

    @app.post("/correct", status_code=202, dependencies=writable)
    async def correct(
        body: Correction | Annotated[list[Correction], Field(min_length=1)],
    ) -> Accepted:
        """Relabel or retract images by their ids: one, or all of a list or none."""
        return await change(lambda: _correct(model, body if isinstance(body, list) else [body]))

    @app.post("/rename", status_code=202, dependencies=writable)
    async def rename(body: Rename) -> Accepted:
        """Rename a class, or fold it into another."""

        def make() -> Receipt:
            if not body.fold and clean_label(body.to) in model.classes:
                raise Refused(f"there is a class {body.to!r} already")
            return model.rename(body.label, body.to, alias=body.alias, revision=body.revision)

        return await change(make)

    @app.post("/unalias", status_code=202, dependencies=writable)
    async def unalias(body: Unalias) -> Accepted:
        """Drop an alias, so that the name makes a class of its own."""
        return await change(lambda: model.unalias(body.alias))

    @app.post("/forget", status_code=202, dependencies=writable)
    async def forget(body: Forget) -> Accepted:
        """Remove a class and erase its images."""
        return await change(lambda: model.forget(body.label, revision=body.revision))

    @app.get("/changes/{change}")
    def follow(change: str) -> Accepted:
        """What became of a queued change. It has no outcomes until the learner has read it."""
        return Accepted.of(model.follow(change, timeout=0))


def _correct(model: Model, corrections: list[Correction]) -> Receipt:
    records = [LabelledImage(id=each.id, label=each.label, correction=True) for each in corrections]
    for record in records:
        record.check()
    if seen := [each for each in corrections if "previous" in each.model_fields_set]:
        held = model.gallery.find([each.id for each in seen])
        for each in seen:
            if each.previous != (now := held[each.id].label if each.id in held else None):
                name = (held[each.id].source if now else "") or each.id
                place = f"in {now!r}" if now else "out of the model"
                raise Refused(f"nothing was changed, since {name} is now {place}; look again")
    return model.editor.decide(records)
