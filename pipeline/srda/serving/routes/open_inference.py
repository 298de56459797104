"""The Open Inference Protocol (v2) over REST, as KServe's and Triton's clients speak it."""

import asyncio
from collections.abc import Callable
from importlib.metadata import version as installed_version
from typing import Any, NamedTuple

import numpy as np
from fastapi import Depends, FastAPI, HTTPException, Request, Response

from srda.backbone.spec import BackboneSpec
from srda.serving import tensors
from srda.serving.errors import unknown
from srda.serving.routes.answers import MAX_TOP
from srda.serving.service import Service
from srda.serving.uploads import MAX_IMAGES
from srda_producers.pictures import file_bytes
from srda_schemas import BadRecord, Box, DeadLetter, Embedding, ImageRequest, Prediction

MODEL_VERSION = "1"  # there is one, which follows the model; each answer names its snapshot
# The protocol's own parameters, and those that clients add unasked, which change no answer.
_PARAMETERS = ("top", "binary_data_output", "priority", "timeout", "content_type", "headers")
_OF_INPUTS = ("binary_data_size", "content_type")


class _Output(NamedTuple):
    datatype: str
    of: Callable[[Prediction], Any]
    rank: int = 1


_OUTPUTS = {
    "label": _Output("BYTES", lambda answer: answer.label),
    "probability": _Output("FP32", lambda answer: answer.probability),
    "unknown": _Output("BOOL", lambda answer: answer.unknown),
    "novelty": _Output("FP32", lambda answer: answer.novelty),
    "top_labels": _Output("BYTES", lambda answer: [each.label for each in answer.top], 2),
    "top_probabilities": _Output("FP32", lambda a: [each.probability for each in a.top], 2),
    "id": _Output("BYTES", lambda answer: answer.id),
    "accepted": _Output("BOOL", lambda answer: answer.accepted),
    "alarm": _Output("BOOL", lambda answer: answer.alarm),
}


def add_routes(app: FastAPI, service: Service) -> None:
    name, spec = service.options.name, service.model.embedder.spec

    async def require_model(request: Request) -> None:
        asked = request.path_params
        if asked["model"] != name or asked.get("version", MODEL_VERSION) != MODEL_VERSION:
            raise HTTPException(404, f"this server has only version 1 of the model {name!r}")

    async def infer(request: Request) -> Response:
        """Classify a batch of images: all of them, or if one is bad, none."""
        if request.headers.get("content-encoding", "identity") != "identity":
            raise HTTPException(415, "a compressed request is not read; send it as it is")
        body, json_length = await request.body(), request.headers.get(tensors.JSON_LENGTH)
        asked, images = await asyncio.to_thread(_read, body, json_length, spec)
        answers = []
        for at, each in enumerate(await service.answer(images, asked.parameter("top", 5))):
            if isinstance(each, DeadLetter):
                raise BadRecord(f"image {at}: {each.reason}")
            answers.append(each)
        fields: dict[str, Any] = {"model_name": name, "model_version": MODEL_VERSION}
        fields |= {"parameters": {"snapshot": answers[0].version}}
        fields |= {"id": asked.id} if asked.id else {}
        content, headers = tensors.encode(fields, *_outputs(asked, answers))
        return Response(content, headers=headers)

    async def model_metadata() -> dict[str, Any]:
        """The model's inputs and outputs."""
        image = _tensor("image", "BYTES", -1)
        first = image if spec.network else _tensor("embedding", "FP32", -1, spec.width)
        optional = [_tensor("id", "BYTES", -1), _tensor("box", "FP32", -1, 4)]
        return {
            "name": name,
            "versions": [MODEL_VERSION],
            "platform": "srda",
            "inputs": [first, *(each | {"optional": True} for each in optional)],
            "outputs": [_tensor(n, o.datatype, *[-1] * o.rank) for n, o in _OUTPUTS.items()],
        }

    def model_ready() -> dict[str, Any]:
        service.require_ready()
        return {"name": name, "ready": True}

    for base in ("/v2/models/{model}", "/v2/models/{model}/versions/{version}"):
        in_path = [part[1:-1] for part in base.split("/") if part.startswith("{")]
        text = {"in": "path", "required": True, "schema": {"type": "string"}}
        shared: dict[str, Any] = {
            "dependencies": [Depends(require_model)],
            "openapi_extra": {"parameters": [{"name": each, **text} for each in in_path]},
        }
        app.post(f"{base}/infer", **shared)(infer)
        app.get(f"{base}/ready", **shared)(model_ready)
        app.get(base, **shared)(model_metadata)

    @app.get("/v2")
    def server_metadata() -> dict[str, Any]:
        extensions = ["binary_tensor_data"]
        return {"name": "srda", "version": installed_version("srda"), "extensions": extensions}

    @app.get("/v2/health/live")
    async def server_live() -> dict[str, bool]:
        return {"live": True}

    @app.get("/v2/health/ready")
    def server_ready() -> dict[str, bool]:
        service.require_ready()
        return {"ready": True}


def _tensor(name: str, datatype: str, *shape: int) -> dict[str, Any]:
    return {"name": name, "datatype": datatype, "shape": shape}


def _read(
    body: bytes, json_length: str | None, spec: BackboneSpec
) -> tuple[tensors.InferenceRequest, list[ImageRequest]]:
    asked, inputs = tensors.decode(body, json_length, MAX_IMAGES)
    for kind, names, known in [
        ("parameter", asked.parameters or {}, _PARAMETERS),
        ("input", inputs, ("image", "embedding", "id", "box")),
        ("output", [each.name for each in asked.outputs or []], _OUTPUTS),
        *(("parameter", each.parameters or {}, _OF_INPUTS) for each in asked.inputs),
        *(("parameter", each.parameters or {}, ["binary_data"]) for each in asked.outputs or []),
    ]:
        for name in names:
            if name not in known:
                raise unknown(kind, name, known)
    if type(top := asked.parameter("top", 5)) is not int or not 1 <= top <= MAX_TOP:
        raise BadRecord(f"the parameter top must be a whole number from 1 to {MAX_TOP}")
    images = _images(inputs, spec)
    if (ids := inputs.get("id")) is not None:
        if ids.dtype != object or ids.size != len(images):
            raise BadRecord("the input id must be BYTES, with an element for each image")
        for image, id in zip(images, ids.flat, strict=True):
            image.id = id.decode(errors="surrogateescape")  # the check refuses what is not UTF-8
    if (boxes := inputs.get("box")) is not None:
        if boxes.dtype == object or boxes.shape != (len(images), 4):
            raise BadRecord("the input box must have four numbers for each image")
        for image, box in zip(images, boxes.tolist(), strict=True):
            image.box = Box.of(box)
    for image in images:
        image.check()
    return asked, images


def _images(inputs: dict[str, np.ndarray], spec: BackboneSpec) -> list[ImageRequest]:
    if ("image" in inputs) == ("embedding" in inputs):
        raise BadRecord("give either the input image or the input embedding")
    values = inputs.get("image", inputs.get("embedding"))
    assert values is not None
    if not (values.ndim and values.size and len(values) <= MAX_IMAGES):
        raise BadRecord(f"the first dimension counts the images, and is from 1 to {MAX_IMAGES}")
    if "embedding" in inputs:
        if values.dtype.kind != "f" or values.ndim != 2:
            raise BadRecord(f"the input embedding must be floats of shape [images, {spec.width}]")
        rows = values.astype("<f4")
        return [ImageRequest(embedding=Embedding(spec.id, row.tobytes())) for row in rows]
    if values.dtype == object:
        return [ImageRequest(image=data) for data in values.flat]
    if values.dtype != np.uint8 or values.ndim != 4:
        raise BadRecord(
            "the input image must be BYTES that hold image files, or UINT8 pixels of shape "
            "[images, height, width, 3]; the server does its own resizing and normalising"
        )
    return [ImageRequest(image=file_bytes(pixels)) for pixels in values]


def _outputs(
    asked: tensors.InferenceRequest, answers: list[Prediction]
) -> tuple[dict[str, np.ndarray], set[str]]:
    """The tensors that were asked for, by default all, and which of them go in binary."""
    present = [name for name, output in _OUTPUTS.items() if output.of(answers[0]) is not None]
    wanted = asked.outputs or [tensors.Output(name=name) for name in present]
    found, binary = {}, set()
    for each in wanted:
        if each.name not in present:
            raise BadRecord(f"the model gives {each.name!r} only once `srda tune` has set it")
        output = _OUTPUTS[each.name]
        found[each.name] = np.array(list(map(output.of, answers)), tensors.DTYPES[output.datatype])
        if each.parameter("binary_data", asked.parameter("binary_data_output")):
            binary.add(each.name)
    return found, binary
