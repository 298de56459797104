from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Context, Option

from srda.cli import options
from srda.cli.runner_options import RunnerOf, with_runner
from srda.cli.terminal import holdings, plain, progress, say, stop_on_signal
from srda_schemas import SrdaError

if TYPE_CHECKING:
    from srda.operations.rebuild import Rebuilt

New = Annotated[str, Argument(help="Where the new model goes: a folder, or s3://BUCKET/PATH.")]


@with_runner
def rebuild(
    runner_of: RunnerOf,
    context: Context,
    new: New,
    model: options.Model,
    backbone: Annotated[
        str, Option(metavar="NAME", help="The new model's, named as for `srda learn`.")
    ],
    threads: options.Threads = None,
) -> None:
    """Copy a model under another backbone, from its kept pictures. Other options go to Beam."""
    runner = runner_of(context.args)
    with stop_on_signal() as stop, showing_progress() as show:
        from srda.operations.rebuild import rebuild

        rebuilt = rebuild(
            model, new, backbone=backbone, threads=threads, runner=runner, stop=stop, progress=show
        )
    report(rebuilt, model, new)


def report(rebuilt: "Rebuilt", model: str, new: str) -> None:
    manifest = rebuilt.manifest
    if not rebuilt.whole:
        raise SrdaError(f"stopped with {holdings(manifest.counts)} copied; run this again to go on")
    print(plain(f"{new} holds {holdings(manifest.counts)}, under {manifest.backbone.name}."))
    if rebuilt.tuned:
        say(f"{model} was tuned for its own backbone; run `srda tune` on {new} too.")
    if rebuilt.behind:
        say(
            f"{model} has changed meanwhile. A learner on {new} catches up with what came through "
            "a topic; make any other change again there."
        )


@contextmanager
def showing_progress() -> Iterator[Callable[[str, float], None]]:
    """A bar in percent on a terminal, and elsewhere a line for each step."""
    with progress() as bar:
        task, last = bar.add_task("Starting", total=None), ""

        def show(doing: str, done: float) -> None:
            nonlocal last
            if doing != last:
                bar.reset(task, total=100, description=(last := doing))
                if bar.disable:
                    say(doing)
            bar.update(task, completed=100 * done)

        yield show
