import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from srda.cli import options
from srda.cli.source_options import SourceOptions, with_source
from srda.cli.terminal import count, plain, say
from srda.scoring.rule import Rule
from srda_schemas import SrdaError, clean_label


@with_source
def tune(
    model: options.Model,
    source_options: SourceOptions,
    source: Annotated[
        str | None, Argument(help="Validation images. Default: a sample of the model's own.")
    ] = None,
    precision: Annotated[
        float | None, Option(help="Mark as accepted only answers that are right this often.")
    ] = None,
    normal: Annotated[
        str | None, Option(metavar="LABEL", help="Raise an alarm on images unlike this class.")
    ] = None,
    false_alarms: Annotated[
        float | None, Option(help="The share of normal images that may raise it. Default: 0.01.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Store nothing.")] = False,
    as_json: options.Json = False,
    backbone: options.MovedBackbone = None,
    threads: options.Threads = None,
) -> None:
    """Choose the scoring settings and operating points. Nothing is learned again."""
    from srda.inference.classifier import Classifier
    from srda.operations.tuning import tune_model
    from srda_producers.sources import open_source

    classifier = Classifier(model, backbone=backbone, threads=threads)
    tuned = tune_model(
        classifier.store,
        open_source(source, **source_options) if source else None,
        classifier.embedder,
        precision=precision,
        normal=normal,
        false_alarms=false_alarms,
        dry_run=dry_run,
    )
    if as_json:
        print(json.dumps(tuned.as_dict()))
        return
    print(f"On {count(tuned.rows, 'held-out image')}:")
    if tuned.alphas:
        alpha, best = max(tuned.alphas.items(), key=lambda item: item[1])
        print(
            f"top-1 {tuned.top1:.2%} tuned, {tuned.default:.2%} by default, "
            f"{best:.2%} by the paper's rule at its best alpha, {alpha}"
        )
    if tuned.coverage:
        print(f"{tuned.coverage} of answers are accepted, and {tuned.precision} of those are right")
    if tuned.false_alarms:
        others = f", and on {tuned.recall} of the others" if tuned.recall else ""
        print(f"The alarm sounds on {tuned.false_alarms} of normal images{others}")
    _show(tuned.rule)


def settings(
    model: options.Model,
    alpha: options.Alpha = None,
    priors: Annotated[
        str | None, Option(help="uniform, empirical, or a JSON file with a weight for each label.")
    ] = None,
    reject: Annotated[
        float | None, Option(min=0, max=1, help="The share of known images called unknown.")
    ] = None,
    reset: Annotated[bool, Option("--reset", help="Go back to the defaults first.")] = False,
) -> None:
    """Show or change the scoring settings, also while a learner or a server runs."""
    from srda.inference.head_cache import with_present_names
    from srda.store.store import Store

    store = Store(model)
    manifest = store.manifest()
    changes: dict[str, Any] = {}
    if reject is not None:
        changes["reject"] = reject
    try:
        if priors in ("uniform", "empirical"):
            changes["priors"] = priors
        elif priors:
            given = json.loads(Path(priors).read_bytes())
            changes["priors"] = {clean_label(k): float(v) for k, v in dict(given).items()}
            if strangers := sorted(changes["priors"].keys() - manifest.counts.keys()):
                raise SrdaError(
                    f"{priors} names {strangers[0]!r}, which is not a class of the model"
                )
        Rule(alpha, **changes)
    except (ValueError, TypeError) as error:
        raise SrdaError(f"these settings cannot be used: {error}") from error

    def changed(old: Rule) -> Rule:
        rule = Rule() if reset else with_present_names(old, manifest)
        if alpha is not None:
            if rule.accept or rule.alarm:
                say("the operating points were set for other scores; run `srda tune` again")
            rule = rule.untuned(alpha)
        return replace(rule, **changes, edits=len(manifest.edits))

    if changes or reset or alpha is not None:
        store.change_settings(lambda old: {"rule": changed(old.rule)})
    _show(with_present_names(store.settings().rule, manifest))


def _show(rule: Rule) -> None:
    for name, value in asdict(rule).items():
        if name != "edits" and (value is not None or name not in ("accept", "alarm")):
            print(f"{name:<15}{_text(value)}")


def _text(value: object) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{plain(name)} {_text(each)}" for name, each in value.items())
    if isinstance(value, float):
        return f"{value:.3g}"
    return "automatic" if value is None else plain(value)
