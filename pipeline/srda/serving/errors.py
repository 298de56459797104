"""Turn a failure into a status and one line of text."""

from collections.abc import Iterable

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from pydantic import ValidationError
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse

from srda.ledger.edit_checks import Refused
from srda.ledger.names import Unknown
from srda_schemas import BadRecord, SrdaError

_STATUS: dict[type[Exception], int] = {  # the first that fits
    BadRecord: 422,
    RequestValidationError: 422,
    Unknown: 404,
    Refused: 409,
    ClientDisconnect: 400,
    SrdaError: 503,
    OSError: 503,
}


def overloaded() -> HTTPException:
    return HTTPException(429, "the server is busy; try again", {"Retry-After": "1"})


def unknown(kind: str, name: str, known: Iterable[str]) -> BadRecord:
    return BadRecord(f"unknown {kind} {name[:60]!r}; this route takes {', '.join(known) or 'none'}")


def invalid_fields(error: RequestValidationError | ValidationError) -> str:
    places = ((each["loc"][-1:] or ["body"], each["msg"]) for each in error.errors())
    return "; ".join(f"{place[0]}: {message}" for place, message in places)


def error_response(path: str, error: Exception) -> JSONResponse:
    if isinstance(error, HTTPException):
        status, text, headers = error.status_code, error.detail, error.headers
    else:
        status = next(code for kind, code in _STATUS.items() if isinstance(error, kind))
        text = invalid_fields(error) if isinstance(error, RequestValidationError) else str(error)
        headers = None
    key = "detail"
    if path.split("/")[1:2] == ["v2"]:  # the Open Inference Protocol has its own form
        key, status = "error", 400 if status == 422 else status
    return JSONResponse({key: text.encode(errors="replace").decode()}, status, headers)


def add_handlers(app: FastAPI) -> None:
    async def respond(request: Request, error: Exception) -> JSONResponse:
        return error_response(request.scope["path"], error)

    app.add_exception_handler(HTTPException, respond)
    for kind in _STATUS:
        app.add_exception_handler(kind, respond)
