from typing import TYPE_CHECKING, Annotated

from typer import Context, Option

from srda.cli import options
from srda.cli.rebuild import New, report, showing_progress
from srda.cli.runner_options import RunnerOf, with_runner
from srda.cli.terminal import plain, stop_on_signal

if TYPE_CHECKING:
    from srda.scoring.comparison import Comparison


@with_runner
def adapt(
    runner_of: RunnerOf,
    context: Context,
    new: New,
    model: options.Model,
    minutes: Annotated[float, Option(help="The longest that training may take.")] = 4,
    threads: options.Threads = None,
) -> None:
    """Fine-tune a model's backbone on its images and, if that helps, rebuild the model under it."""
    runner = runner_of(context.args)
    with stop_on_signal() as stop, showing_progress() as show:
        from srda.operations.adapt import adapt

        found, rebuilt = adapt(
            model, new, minutes=minutes, threads=threads, runner=runner, stop=stop, progress=show
        )
    if found:
        _print_comparison(found)
    if rebuilt:
        report(rebuilt, model, new)
    else:
        print(plain(f"Adapting does not clearly help, so {new} was not made. Keep using {model}."))


def _print_comparison(found: "Comparison") -> None:
    print(f"{'Held out of training':<30}{'Images':>7}{'Frozen':>9}{'Adapted':>9}  Gain")
    for name, each in (
        ("Groups of the trained classes", found.trained_classes),
        ("Whole classes", found.other_classes),
        ("All", found.overall),
    ):
        if each:
            gain = f"{100 * each.gain:+.1f} ± {100 * each.error:.1f}"
            print(f"{name:<30}{each.images:>7,}{each.frozen:>9.1%}{each.adapted:>9.1%}  {gain}")
