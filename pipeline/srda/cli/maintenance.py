from typing import Annotated

from typer import Argument, Option

from srda.cli import options
from srda.cli.outcomes import say_if_pinned, tally
from srda.cli.terminal import count, holdings, plain


def merge(
    sources: Annotated[list[str], Argument(metavar="DIR...", help="Models of one backbone.")],
    model: options.Model,
) -> None:
    """Join models into one, which is made if need be. A shared image counts once."""
    from srda.operations.merge import merge

    manifest, outcomes = merge(sources, model)
    conflicts = count(manifest.conflicts, "label conflict")
    print(f"Joined {count(outcomes.total(), 'image')}: {tally(outcomes)}")
    print(f"Snapshot {manifest.version} holds {holdings(manifest.counts)}, with {conflicts}")


def export(
    target: Annotated[str, Argument(metavar="DIR", help="A new folder, or s3://BUCKET/PATH.")],
    model: options.Model,
    snapshot: options.Snapshot = None,
) -> None:
    """Write a model for serving only, with its backbone and without the ledger or pictures."""
    from srda.operations import maintenance

    counts = maintenance.export(model, target, snapshot).counts
    print(f"Exported {holdings(counts)} to {plain(target)}")


def pin(
    model: options.Model,
    version: Annotated[int | None, Argument(help="Default: the newest.")] = None,
    serve: Annotated[bool, Option(help="Have every reader answer from it.")] = True,
) -> None:
    """Keep a snapshot, and serve it while learning goes on."""
    from srda.operations import maintenance

    print(f"Pinned snapshot {maintenance.pin(model, version, serve=serve)}")


def unpin(
    model: options.Model,
    version: Annotated[int | None, Argument(help="Default: all.")] = None,
) -> None:
    """Release a pinned snapshot."""
    from srda.operations import maintenance

    maintenance.unpin(model, version)


def rollback(
    version: Annotated[int, Argument(help="One that `srda inspect` lists.")],
    model: options.Model,
    rewind: Annotated[bool, Option("--rewind", help="Read the later records again.")] = False,
) -> None:
    """Go back to a kept snapshot, dropping what was learned since."""
    from srda.operations import maintenance

    manifest = maintenance.rollback(model, version, rewind=rewind)
    print(f"Snapshot {manifest.version} holds {holdings(manifest.counts)}, as {version} did")


def compact(
    model: options.Model,
    drop_pictures: Annotated[
        bool, Option("--drop-pictures", help="Erase the kept pictures, and keep no more.")
    ] = False,
) -> None:
    """Delete all snapshots but the newest and the pinned ones, and refill classes' examples."""
    from srda.operations import maintenance

    maintenance.compact(model, drop_pictures=drop_pictures)
    if drop_pictures:
        say_if_pinned(model, "may still hold pictures")


def stop(model: options.Model) -> None:
    """Stop a model's jobs cleanly, wherever they run."""
    from srda.operations import maintenance

    print(f"Stopped {count(len(maintenance.stop(model)), 'job')}")
