import json
import re
from dataclasses import asdict
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from srda.cli import options
from srda.cli.runner_options import RunnerOf, with_runner
from srda.cli.source_options import SourceOptions, with_unlabelled_source
from srda.cli.terminal import count, print_row, progress, say, stop_on_signal
from srda_schemas import DeadLetter, ImageRequest, Prediction, SrdaError, content_id

if TYPE_CHECKING:
    from srda.inference.heat_map import HeatMap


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
    heat_maps: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="Write pictures of where each answer came from, in this folder."
        ),
    ] = None,
    inbox: Annotated[
        bool, Option("--inbox", help="Leave unknown and doubtful images in the model's inbox.")
    ] = False,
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
    } | ({"inbox": True} if inbox else {})
    if output or where.name != "direct" or any(each.startswith("kafka://") for each in sources):
        if not output or len(sources) != 1:
            raise SrdaError(
                "to answer a topic, give its URL alone, and --output kafka://HOST:PORT/TOPIC"
            )
        if heat_maps or source_options:
            raise SrdaError("--heat-maps and the options for reading files do not apply to a topic")
        with stop_on_signal() as stop:
            from srda import jobs

            read = jobs.answer(
                sources[0],
                output,
                model,
                top=top,
                similar=similar,
                as_json=as_json,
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
    from srda.inference.classifier import Classifier, batches
    from srda_producers.sources import open_source

    rejected = 0
    with Classifier(model, **reading) as classifier, progress(beside_output=True) as bar:
        entries = [
            e for each in sources for e in open_source(each, labelled=False, **source_options)
        ]
        answers = (
            pair
            for batch in batches(entries)
            for pair in zip(batch, classifier.answer(batch, top, similar), strict=True)
        )
        for request, answer in bar.track(answers, len(entries), description="Classifying"):
            if isinstance(answer, DeadLetter):
                rejected += 1
                say(f"rejected {answer}")
                continue
            more = {}
            if heat_maps and isinstance(request, ImageRequest):
                more["heat_map"] = _save(
                    classifier.heat_map(request, answer.label), request, heat_maps
                )
            if as_json:
                print(json.dumps(asdict(answer) | more))
            else:
                _print(answer, *more.values())
    if rejected:
        raise SrdaError(f"{count(rejected, 'file')} could not be classified")


def _save(heat_map: "HeatMap", request: ImageRequest, folder: Path) -> str:
    """Named after the source, with a digest that tells namesakes and boxes apart."""
    stem = re.sub(r"[^\w-]+", "_", PurePath(request.source).stem)[:40]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}-{content_id(request.content or b'', request.box)[:8]}.png"
    path.write_bytes(heat_map.png())
    return str(path)


def _print(answer: Prediction, *more: str) -> None:
    """Similar images follow their answer, each on a line that begins with a tab."""
    flags = {"unknown": answer.unknown, "doubtful": answer.accepted is False, "alarm": answer.alarm}
    notes = [name for name, raised in flags.items() if raised]
    notes += [f"box {answer.box}"] if answer.box else []
    print_row(answer.source, answer.label, f"{answer.probability:.3f}", *notes, *more)
    for each in answer.similar:
        print_row("", each.label, f"{each.similarity:.3f}", each.id, each.source)
