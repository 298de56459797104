"""The page's own files. They hold nothing of the model, so they need no token."""

from pathlib import Path

from fastapi import FastAPI, Request, Response

_FOLDER = Path(__file__).with_name("page")
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css"}

# By address. A request's path only ever picks from these, and never names a file itself.
PAGE = {
    f"/page/{file.relative_to(_FOLDER).as_posix()}": file
    for file in _FOLDER.rglob("*")
    if file.suffix in (".js", ".css")
} | {"/": _FOLDER / "index.html"}


def add_routes(app: FastAPI) -> None:
    contents = {path: (file.read_bytes(), _TYPES[file.suffix]) for path, file in PAGE.items()}

    async def send(request: Request) -> Response:
        content, kind = contents[request.scope["path"]]
        return Response(content, media_type=kind)

    for path in PAGE:
        app.add_route(path, send, include_in_schema=False)
