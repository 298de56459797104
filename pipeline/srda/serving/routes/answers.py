"""Classify images, and show why."""

from base64 import b64encode
from dataclasses import dataclass
from typing import Annotated

from fastapi import FastAPI, HTTPException, Query, Request, Response
from pydantic import TypeAdapter

from srda.serving.service import Service
from srda.serving.uploads import UPLOAD, is_form, uploads
from srda_schemas import BadRecord, DeadLetter, ImageRequest, Prediction, SrdaError

MAX_TOP = 100
Top = Annotated[int, Query(ge=1, le=MAX_TOP)]
Similar = Annotated[int, Query(ge=0, le=100, description="how many learned images to list")]


@dataclass
class Rejection:
    id: str | None
    source: str
    error: str


@dataclass
class Explained:
    answer: Prediction | None  # None while the model has no class
    picture: str  # small, in base64 and in a format that any browser shows
    inbox: bool  # it now waits there


@dataclass
class HeatMap:
    label: str
    values: list[list[float]]  # from 0 to 1, in rows that span the upright picture or its box


Answer = Prediction | list[Prediction | Rejection]


def add_routes(app: FastAPI, service: Service) -> None:
    model, as_json = service.model, TypeAdapter[Answer](Answer).dump_json

    @app.post("/predict", openapi_extra=UPLOAD, response_model=Answer)
    async def predict(request: Request, top: Top = 5, similar: Similar = 0) -> Response:
        """One image as the body gives one answer. A form, or several boxes, gives a list."""
        answers = await service.answer(await uploads(request, ImageRequest), top, similar)
        if is_form(request) or len(answers) > 1:
            body = as_json([_rejection(a) if isinstance(a, DeadLetter) else a for a in answers])
        elif isinstance(answers[0], DeadLetter):
            raise BadRecord(answers[0].reason)
        else:
            body = as_json(answers[0])
        return Response(body, media_type="application/json")

    @app.post("/explain", openapi_extra=UPLOAD)
    async def explain(
        request: Request, top: Top = 5, similar: Similar = 0, inbox: bool = False
    ) -> list[Explained | Rejection]:
        """Answers for a person, each with its picture. `inbox` keeps the unknown and doubtful."""
        images = await uploads(request, ImageRequest)

        def shown(image: ImageRequest, answer: Prediction | None, waits: bool) -> Explained:
            return Explained(answer, b64encode(model.embedder.picture(image)).decode(), waits)

        def through_inbox() -> list[Explained | Rejection]:
            service.require_writable()
            added = model.inbox.add(images, top=top, similar=similar)
            return [
                Rejection(each.id, each.source, each.reason or "")
                if each.status == "rejected"
                else shown(image, each.answer, each.status in ("added", "waiting"))
                for image, each in zip(images, added, strict=True)
            ]

        if inbox:
            return await service.explain(through_inbox)
        answers = await service.answer(images, top, similar)
        return await service.explain(
            lambda: [
                _rejection(each) if isinstance(each, DeadLetter) else shown(image, each, False)
                for image, each in zip(images, answers, strict=True)
            ]
        )

    @app.post("/heatmap", openapi_extra=UPLOAD)
    async def heat_map(request: Request, label: str | None = None) -> HeatMap:
        """Where in one image the evidence for a class lies. By default, for the answer."""
        image, *others = await uploads(request, ImageRequest)
        if others:
            raise BadRecord("a heat map is of one image; send them one at a time")
        try:
            found = await service.explain(lambda: model.heat_map(image, label))
        except SrdaError as error:
            if type(error) is SrdaError:  # this model has no such map, so a 503 would mislead
                raise HTTPException(409, str(error)) from None
            raise
        return HeatMap(found.label, found.values.astype(float).round(3).tolist())


def _rejection(letter: DeadLetter) -> Rejection:
    return Rejection(letter.id, letter.source, letter.reason)
