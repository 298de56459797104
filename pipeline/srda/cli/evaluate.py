import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from srda.cli import options
from srda.cli.source_options import SourceOptions, with_source
from srda.cli.terminal import count, plain, progress, say


@with_source
def evaluate(
    source: options.Source,
    model: options.Model,
    source_options: SourceOptions,
    as_json: options.Json = False,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write an HTML report.")] = None,
    normal: Annotated[
        str | None, Option(metavar="LABEL", help="Show what an alarm on other images would catch.")
    ] = None,
    alpha: options.Alpha = None,
    snapshot: options.Snapshot = None,
    backbone: options.MovedBackbone = None,
    threads: options.Threads = None,
) -> None:
    """Measure accuracy on labelled images, all against one snapshot."""
    from srda.inference.classifier import Classifier
    from srda.operations import evaluation
    from srda.operations.report import Report
    from srda_producers.sources import open_source

    classifier = Classifier(
        model, alpha=alpha, snapshot=snapshot, backbone=backbone, threads=threads
    )
    entries, page = open_source(source, **source_options), Report(classifier.embedder)
    with progress() as bar:
        task = bar.add_task("Scoring", total=len(entries))
        summary = evaluation.evaluate(
            classifier,
            entries,
            normal=normal,
            progress=lambda done, _: bar.update(task, completed=done),
            on_rejected=lambda letter: say(f"rejected {letter}"),
            on_wrong=page.add_picture if report else None,
        )
    if report:
        report.write_text(page.html(summary, source, model), "utf-8", "backslashreplace")
    if as_json:
        print(json.dumps(summary))
    else:
        _show(summary)


def _show(summary: dict[str, Any]) -> None:
    from srda.scoring.operating_points import Share

    images = count(summary["images"], "image")
    print(f"top-1 {summary['top1']:.2%}, top-5 {summary['top5']:.2%} on {images}")
    if summary["unseen"]:
        print(f"The model lacks the class of {count(summary['unseen'], 'image')}, counted as wrong")
    for name, title in [
        ("coverage", "Accepted"),
        ("precision", "Right when accepted"),
        ("false_alarms", "False alarms"),
        ("alarm_recall", "Alarms on the other images"),
    ]:
        if summary[name]:
            print(f"{title}: {Share(**summary[name])}")
    if summary["confused"]:
        print("Taking only the surest answers:")
        for point in summary["precision_curve"][::-4][::-1]:
            print(f"{point['coverage']:>8.0%}  of them: {point['precision']:.1%} right")
    if summary["alarm_curve"]:
        print(f"An alarm on all but {plain(summary['normal'])}:")
        for point in summary["alarm_curve"]:
            print(f"{point['false_alarms']:>8.1%}  false alarms: {point['recall']:.1%} caught")
    if summary["confused"]:
        print("Lowest recall:")
        for name, recall in sorted(summary["recall"].items(), key=lambda item: item[1])[:5]:
            print(f"{recall:>8.1%}  {plain(name)}")
        print("Most confused:")
        for pair in summary["confused"][:5]:
            print(
                f"{pair['images']:>8}  {plain(pair['label'])} taken for {plain(pair['predicted'])}"
            )
