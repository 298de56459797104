"""How the server, the model and its learner are doing."""

from contextlib import suppress
from typing import Any

from fastapi import FastAPI, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from srda.serving.service import Service
from srda.store.store import Untaught


def add_routes(app: FastAPI, service: Service) -> None:
    model, store, options = service.model, service.store, service.options

    @app.get("/status")
    def status() -> dict[str, Any]:
        """Counts, throughput, lag and running accuracy. `serving` is the snapshot that answers."""
        serving, learner = None, service.learner.look()
        with suppress(Untaught):
            serving = model.ready().manifest.version
        manifest = store.manifest()
        return service.monitor.status() | {
            "serving": serving,
            "read_only": options.read_only,
            "problem": model.problem,
            "name": store.location.rpartition("/")[2],
            "history": manifest.history,
            "edits": len(manifest.edits),
            "pictures": manifest.pictures,
            "export": service.is_export(),
            "pinned": store.settings().serve if options.snapshot is None else options.snapshot,
            "inbox": len(model.inbox),
            "learner": learner,
        }

    @app.get("/metrics", response_class=Response)
    def metrics() -> Response:
        """For Prometheus."""
        return Response(generate_latest(service.monitor.registry), media_type=CONTENT_TYPE_LATEST)

    @app.get("/healthz")
    async def health() -> dict[str, bool]:
        return {"ok": True}

    @app.get("/readyz")
    def readiness() -> dict[str, int]:
        """503 until the model has a class, and while a fault keeps the server from following it."""
        return {"version": service.require_ready()}
