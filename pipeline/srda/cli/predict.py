import json
import re
import sys
from collections.abc import Iterator
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from srda.cli import options
from srda.cli.runner_options import RunnerOf, with_runner
from srda.cli.source_options import SourceOptions, with_unlabelled_source
from srda.cli.terminal import count, print_row, progress, say, stop_on_signal
from srda_schemas import ImageRequest, Prediction, SrdaError, content_id

if TYPE_CHECKING:
    from srda.inference.classifier import Classifier
    from srda.inference.heat_map import HeatMap
    from srda_producers.sources import Entry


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
    novelty: Annotated[
        bool, Option("--novelty", help="Print each answer's novelty; JSON always has it.")
    ] = False,
    heat_maps: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="Write pictures of where each answer came from, in this folder."
        ),
    ] = None,
    inbox: Annotated[
        bool, Option("--inbox", help="Leave unknown and doubtful images in the model's inbox.")
    ] = False,
    watch: options.Watch = False,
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
        "inbox": inbox,
    }
    if output or where.name != "direct" or any(each.startswith("kafka://") for each in sources):
        if not output or len(sources) != 1:
            raise SrdaError(
                "to answer a topic, give its URL alone, and --output kafka://HOST:PORT/TOPIC"
            )
        if heat_maps or watch or source_options:
            raise SrdaError(
                "--heat-maps, --watch and the options for files do not apply to a topic"
            )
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
    from srda.inference.classifier import Classifier
    from srda_producers.sources.live import is_live

    live = any(is_live(each, watch, source_options.get("fps")) for each in sources)
    if live and len(sources) != 1:
        raise SrdaError("give a watched folder or a stream alone")
    with Classifier(model, live=live, **reading) as classifier:
        printer = _Printer(classifier, top, similar, novelty, heat_maps, as_json)
        if live:
            _follow(sources[0], source_options, printer)
        else:
            _read(sources, source_options, printer)
    if printer.rejected:
        raise SrdaError(f"{count(printer.rejected, 'file')} could not be classified")


@dataclass
class _Printer:
    classifier: "Classifier"
    top: int
    similar: int
    novelty: bool
    heat_maps: Path | None
    as_json: bool
    rejected: int = 0

    def answer(self, entries: "list[Entry]") -> Iterator[int]:
        """Print an answer for each, and give the size of each batch as it is done."""
        from srda.inference.classifier import batches

        for batch in batches(entries):
            answers = self.classifier.answer(batch, self.top, self.similar)
            for request, answer in zip(batch, answers, strict=True):
                if isinstance(request, ImageRequest) and isinstance(answer, Prediction):
                    self._print(request, answer)
                else:
                    self.rejected += 1
                    say(f"rejected {answer}")
            sys.stdout.flush()
            yield len(batch)

    def _print(self, request: ImageRequest, answer: Prediction) -> None:
        more = {}
        if self.heat_maps:
            heat_map = self.classifier.heat_map(request, answer.label)
            more["heat_map"] = _save(heat_map, request, self.heat_maps)
        if self.as_json:
            print(json.dumps(asdict(answer) | more))
        else:
            _print_rows(answer, self.novelty, *more.values())


def _read(sources: list[str], source_options: SourceOptions, printer: _Printer) -> None:
    from srda_producers.sources import open_source

    entries = [e for each in sources for e in open_source(each, labelled=False, **source_options)]
    with progress(beside_output=True) as bar:
        task = bar.add_task("Classifying", total=len(entries))
        for done in printer.answer(entries):
            bar.advance(task, done)


def _follow(source: str, source_options: SourceOptions, printer: _Printer) -> None:
    from srda_producers.sources.live import live_entries

    printer.classifier.ready()  # a model with no class is an error now, not at the first file
    arrivals = live_entries(source, labelled=False, **source_options)
    with stop_on_signal() as stop, closing(arrivals):
        for entries in arrivals:
            if any(stop.is_set() for _ in printer.answer(entries)) or stop.is_set():
                return


def _save(heat_map: "HeatMap", request: ImageRequest, folder: Path) -> str:
    """Named after the source, with a digest that tells namesakes and boxes apart."""
    stem = re.sub(r"[^\w-]+", "_", PurePath(request.source).stem)[:40]
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{stem}-{content_id(request.content or b'', request.box)[:8]}.png"
    path.write_bytes(heat_map.png())
    return str(path)


def _print_rows(answer: Prediction, novelty: bool, *more: str) -> None:
    """Similar images follow their answer, each on a line that begins with a tab."""
    flags = {"unknown": answer.unknown, "doubtful": answer.accepted is False, "alarm": answer.alarm}
    notes = [name for name, raised in flags.items() if raised]
    notes += [f"novelty {answer.novelty:.3f}"] if novelty else []
    notes += [f"box {answer.box}"] if answer.box else []
    print_row(answer.source, answer.label, f"{answer.probability:.3f}", *notes, *more)
    for each in answer.similar:
        print_row("", each.label, f"{each.similarity:.3f}", each.id, each.source)
