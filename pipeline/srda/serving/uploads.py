"""The images in a request: one as its body, or several as a multipart form."""

from typing import Any, TypeVar

from fastapi import Request
from pydantic import TypeAdapter, ValidationError
from starlette.datastructures import UploadFile

from srda.serving.errors import unknown
from srda_schemas import BadRecord, Box, ImageRequest

MAX_IMAGES = 256

Record = TypeVar("Record", bound=ImageRequest)

# Each can stand in the query or in the form.
_FIELDS = {
    "id": "The caller's id, once for each image",
    "source": "Where the image came from. Default: its file name in the form",
    "metadata": "A JSON object of texts, once for all images or once for each",
    "box": "left,top,right,bottom in pixels of the upright picture. Each is an image of its own",
}
_FILE = {"type": "string", "format": "binary"}
_TEXTS = {"type": "array", "items": {"type": "string"}}
_FORM = {"images": {"type": "array", "items": _FILE}} | dict.fromkeys(_FIELDS, _TEXTS)
UPLOAD: dict[str, Any] = {  # for OpenAPI
    "parameters": [
        {"name": name, "in": "query", "description": about, "schema": _TEXTS}
        for name, about in _FIELDS.items()
    ],
    "requestBody": {
        "required": True,
        "content": {
            "application/octet-stream": {"schema": _FILE},
            "multipart/form-data": {"schema": {"type": "object", "properties": _FORM}},
        },
    },
}
_METADATA = TypeAdapter(dict[str, str | bool | int | float])


def is_form(request: Request) -> bool:
    return request.headers.get("content-type", "").startswith("multipart/form-data")


async def uploads(request: Request, kind: type[Record], **fields: Any) -> list[Record]:
    """A record for each file, or for each box of a lone file."""
    given = {name: request.query_params.getlist(name) for name in _FIELDS}
    files = await _form_files(request, given) if is_form(request) else [("", await request.body())]
    if len(files) == 1:
        files *= max(1, len(given["box"]))
    if len(files) > MAX_IMAGES:
        raise BadRecord(f"there are more than {MAX_IMAGES} boxes")
    for name, values in given.items():
        if len(values) not in (0, len(files)) and (len(values) > 1 or name == "id"):
            raise BadRecord(f"there are {len(files)} images and {len(values)} values of {name!r}")

    def value(name: str, at: int) -> str:
        return given[name][at % len(given[name])] if given[name] else ""

    records = [
        kind(
            image=data,
            id=value("id", at) or None,
            source=value("source", at) or name,
            metadata=_metadata(value("metadata", at)),
            box=Box.of(value("box", at)) if value("box", at) else None,
            **fields,
        )
        for at, (name, data) in enumerate(files)
    ]
    for record in records:
        record.check()
    return records


async def _form_files(request: Request, given: dict[str, list[str]]) -> list[tuple[str, bytes]]:
    """Each file's name and bytes. The form's other fields are added to `given`."""
    files = []
    async with request.form(max_files=MAX_IMAGES, max_fields=len(_FIELDS) * MAX_IMAGES) as form:
        if not any(isinstance(value, UploadFile) for _, value in form.multi_items()):
            raise BadRecord("the form holds no file")
        for name, value in form.multi_items():
            if isinstance(value, UploadFile):
                files.append((value.filename or "", await value.read()))
            elif name in given:
                given[name].append(value)
            else:
                raise unknown("form field", name, ["files", *given])
    return files


def _metadata(text: str) -> dict[str, str]:
    if not text:
        return {}
    try:
        values = _METADATA.validate_json(text)
    except ValidationError:
        raise BadRecord('metadata must be a flat JSON object, such as {"line": "3"}') from None
    return {key: str(v).lower() if isinstance(v, bool) else str(v) for key, v in values.items()}
