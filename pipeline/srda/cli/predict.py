import json
from dataclasses import asdict
from typing import Annotated, Any

from typer import Argument, Option

from srda.cli import options
from srda.cli.runner_options import RunnerOf, with_runner
from srda.cli.source_options import SourceOptions, with_unlabelled_source
from srda.cli.terminal import count, print_row, progress, say, stop_on_signal
from srda_schemas import DeadLetter, Prediction, SrdaError


@with_runner
@with_unlabelled_source
def predict(
    runner_of: RunnerOf,
    source_options: SourceOptions,
    sources: Annotated[
        list[str], Argument(help=f"Image files, a topic's URL, or: {options.FILES}")
    ],
    model: options.Model,
    as_json: options.Json = False,
    top: Annotated[int, Option(min=1, help="How many classes to rank.")] = 5,
    similar: Annotated[
        int, Option(min=0, metavar="N", help="Also give the N most similar learned images.")
    ] = 0,
    alpha: options.Alpha = None,
    snapshot: options.Snapshot = None,
    backbone: options.MovedBackbone = None,
    threads: options.Threads = None,
    output: Annotated[
        str | None, Option(metavar="URL", help="The topic for a topic's answers.")
    ] = None,
    dead_letters: options.DeadLetters = None,
    until_caught_up: options.UntilCaughtUp = False,
    accept_gap: options.AcceptGap = False,
    kafka_config: options.KafkaConfig = None,
) -> None:
    """Classify images, or answer a topic of requests. Other options go to Beam."""
    beam = [each for each in sources if each.startswith("--")]
    sources = [each for each in sources if each not in beam]
    where = runner_of(beam)
    reading: dict[str, Any] = {
        "alpha": alpha,
        "snapshot": snapshot,
        "backbone": backbone,
        "threads": threads,
    }
    if output or where.name != "direct" or any(each.startswith("kafka://") for each in sources):
        if not output or len(sources) != 1:
            raise SrdaError(
                "to answer a topic, give its URL alone, and --output kafka://HOST:PORT/TOPIC"
            )
        with stop_on_signal() as stop:
            from srda import jobs

            read = jobs.answer(
                sources[0],
                output,
                model,
                top=top,
                until_caught_up=until_caught_up,
                accept_gap=accept_gap,
                dead_letters=dead_letters,
                kafka_config=kafka_config,
                runner=where,
                stop=stop,
                **reading,
            )
        print("The job is running" if where.detach else f"Answered {count(read, 'request')}")
        return
    from srda.inference.classifier import Classifier
    from srda_producers.sources import open_source

    classifier = Classifier(model, **reading)
    entries = [
        entry
        for source in sources
        for entry in open_source(source, labelled=False, **source_options)
    ]
    rejected = 0
    with progress(beside_output=True) as bar:
        answers = classifier.predict_entries(entries, top, similar)
        for answer in bar.track(answers, len(entries), description="Classifying"):
            if isinstance(answer, DeadLetter):
                rejected += 1
                say(f"rejected {answer}")
            elif as_json:
                print(json.dumps(asdict(answer)))
            else:
                _print(answer)
    if rejected:
        raise SrdaError(f"{count(rejected, 'file')} could not be classified")


def _print(answer: Prediction) -> None:
    """Similar images follow their answer, each on a line that begins with a tab."""
    flags = {"unknown": answer.unknown, "doubtful": answer.accepted is False, "alarm": answer.alarm}
    notes = [name for name, raised in flags.items() if raised]
    notes += [f"box {answer.box}"] if answer.box else []
    print_row(answer.source, answer.label, f"{answer.probability:.3f}", *notes)
    for each in answer.similar:
        print_row("", each.label, f"{each.similarity:.3f}", each.id, each.source)
