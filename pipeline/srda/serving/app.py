"""Put the routes together, behind the guard."""

from functools import cache

from fastapi import Depends, FastAPI, Request

from srda.model import Model
from srda.serving import errors, static
from srda.serving.guard import Guard
from srda.serving.routes import answers, browsing, changes, health, inbox, open_inference
from srda.serving.service import Options, Service
from srda_schemas import BadRecord


def create_app(model: Model, token: str | None, options: Options) -> Guard:
    service = Service(model, options)

    @cache
    def parameters(path: str, method: str) -> dict[str, bool]:
        """A route's query parameters, and whether each may be given more than once."""
        listed = app.openapi()["paths"][path][method.lower()].get("parameters", [])
        queries = (each for each in listed if each["in"] == "query")
        return {each["name"]: each["schema"].get("type") == "array" for each in queries}

    async def only_known_parameters(request: Request) -> None:
        """A misspelt parameter would otherwise pass for one that had been obeyed."""
        for name in request.query_params:
            known = parameters(request.scope["route"].path_format, request.method)
            if name not in known:
                raise errors.unknown("parameter", name, known)
            if not known[name] and len(request.query_params.getlist(name)) > 1:
                raise BadRecord(f"the parameter {name!r} is given more than once")

    app = FastAPI(
        title="srda",
        version="1",
        dependencies=[Depends(only_known_parameters)],
        docs_url=None,  # FastAPI's documentation pages load their scripts from a CDN
        redoc_url=None,
    )
    # Routes are tried in turn, so those that answer come first.
    for module in (answers, open_inference, changes, browsing, inbox, health):
        module.add_routes(app, service)
    static.add_routes(app)
    errors.add_handlers(app)
    app.openapi()  # built now, so that no request waits for it
    return Guard(app, token, service.monitor.observe)
