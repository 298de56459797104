"""The `srda` command. Each command imports its machinery only when it runs."""

import logging
import sys
from collections.abc import Callable

import typer

from srda.cli import (
    adapt,
    broker,
    check,
    correct,
    demo,
    embed,
    evaluate,
    flink,
    inbox,
    inspect,
    learn,
    maintenance,
    predict,
    produce,
    rebuild,
    rejected,
    review,
    serve,
    tune,
)
from srda.cli.terminal import LogToTerminal, say
from srda.local.light import explaining_light_install
from srda_schemas import SrdaError

app = typer.Typer(
    help="An image classifier that learns new classes from a live stream, in one pass.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, secrets among them
    rich_markup_mode=None,
)
_COMMANDS: list[Callable[..., None]] = [
    *(demo.demo, broker.broker, produce.produce, learn.learn, predict.predict, serve.serve),
    *(evaluate.evaluate, tune.tune, tune.settings, inspect.inspect, review.review),
    *(rejected.rejected, correct.relabel, correct.retract, correct.rename, correct.forget),
    *(correct.unalias, correct.follow, check.check, rebuild.rebuild, adapt.adapt),
    *(
        maintenance.merge,
        maintenance.export,
        maintenance.pin,
        maintenance.unpin,
        maintenance.rollback,
        maintenance.compact,
    ),
    *(embed.embed, embed.worker, flink.flink, maintenance.stop),
]
_PASS_OPTIONS_TO_BEAM = (learn.learn, predict.predict, rebuild.rebuild, adapt.adapt)
for command in _COMMANDS:
    beam = command in _PASS_OPTIONS_TO_BEAM
    app.command(context_settings={"allow_extra_args": beam, "ignore_unknown_options": beam})(
        command
    )
app.add_typer(inbox.app)


def main() -> None:
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # The libraries' own logs repeat at length what the one-line errors say.
    logging.getLogger().addHandler(logging.NullHandler())
    logging.getLogger("srda").addHandler(LogToTerminal())
    logging.getLogger("srda").setLevel(logging.INFO)
    try:
        with explaining_light_install():
            app()
    except (SrdaError, OSError) as error:
        say(f"error: {error}")
        sys.exit(1)
