import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from srda.cli import options
from srda.cli.outcomes import say_if_pinned
from srda.cli.terminal import count, holdings, plain, say
from srda_schemas import LabelledImage, SrdaError

if TYPE_CHECKING:
    from srda.ledger.receipts import Receipt
    from srda.model import Model
    from srda.store.store import Store

Ids = Annotated[list[str], Argument(help="As `srda review` lists them, or their files.")]
Revision = Annotated[
    str | None, Option(help="Only if the class still has this one, from `srda inspect --json`.")
]


def relabel(
    ids: Ids,
    label: Annotated[str, Option(help="Their right label.")],
    model: options.Model,
    topic: options.Topic = None,
    kafka_config: options.KafkaConfig = None,
) -> None:
    """Give images another label, which no plain label undoes."""
    edit(model, topic, kafka_config, lambda opened: _correct(opened, ids, label))


def retract(
    ids: Ids,
    model: options.Model,
    topic: options.Topic = None,
    kafka_config: options.KafkaConfig = None,
) -> None:
    """Take images out of a model."""
    edit(model, topic, kafka_config, lambda opened: _correct(opened, ids, None))


def rename(
    label: str,
    to: str,
    model: options.Model,
    alias: Annotated[
        bool, Option("--alias", help="Keep the old name for producers that still send it.")
    ] = False,
    revision: Revision = None,
    topic: options.Topic = None,
    kafka_config: options.KafkaConfig = None,
) -> None:
    """Rename a class, or fold it into another. The old name becomes free."""
    edit(model, topic, kafka_config, lambda m: m.rename(label, to, alias=alias, revision=revision))


def unalias(
    alias: str,
    model: options.Model,
    topic: options.Topic = None,
    kafka_config: options.KafkaConfig = None,
) -> None:
    """Drop an alias, so that the name makes a class of its own."""
    edit(model, topic, kafka_config, lambda opened: opened.unalias(alias))


def forget(
    label: str,
    model: options.Model,
    revision: Revision = None,
    topic: options.Topic = None,
    kafka_config: options.KafkaConfig = None,
) -> None:
    """Remove a class and erase its images. It can be taught anew."""
    edit(model, topic, kafka_config, lambda m: m.forget(label, revision=revision))
    say_if_pinned(model, "still hold it")


def follow(
    change: Annotated[str, Argument(help="The id that a queued change was given.")],
    model: options.Model,
    timeout: Annotated[float, Option(min=0, help="Seconds to wait.")] = 60,
) -> None:
    """Wait until a queued change is applied or refused, and say what it did."""
    from srda.ledger.receipts import Receipts
    from srda.store.store import Store

    receipt = Receipts(store := Store(model), change).wait(timeout)
    _report(receipt, store)
    if receipt.status == "queued":
        raise SrdaError(f"it is still queued after {timeout:g} s")


def _correct(opened: "Model", names: list[str], label: str | None) -> "Receipt":
    from srda.store.gallery import Gallery

    gallery, ids = Gallery(opened.store), []
    for name in names:
        # An id may look like a path, and is then what was meant.
        by_file = os.path.isfile(name) and not gallery.knows(name)  # noqa: PTH113
        ids += (by_file and gallery.ids_from(Path(name).read_bytes())) or [name]
    records = [LabelledImage(id=id, label=label, correction=True) for id in ids]
    return opened.editor.await_learner(opened.editor.decide(records))


def edit(
    model: str, topic: str | None, config: Path | None, make: Callable[["Model"], "Receipt"]
) -> None:
    from srda.model import Model
    from srda.store.store import Store

    (store := Store(model)).manifest()  # or a mistyped path would become a model
    receipt = make(Model(model, topic=topic, kafka_config=config))
    if receipt.topic:
        say(f"Sent to {receipt.topic}, for the learner to apply")
    elif store.manifest().topics:
        say("Applied to the model alone; with --topic, a model learned anew would have it too")
    _report(receipt, store)
    if receipt.status == "queued":
        print(plain(f"Queued: `srda follow {receipt.change} --model {model}` waits for it"))


def _report(receipt: "Receipt", store: "Store") -> None:
    for number, outcome in enumerate(receipt.outcomes, 1):
        if outcome.id or (outcome.status != "applied" and not receipt.topic):
            print(plain(f"{outcome.id or f'record {number}'}: {outcome}"))
    if refused := [each for each in receipt.outcomes if each.status == "refused"]:
        raise SrdaError(f"the learner refused {count(len(refused), 'record')}: {refused[0].reason}")
    if receipt.status == "applied":
        manifest = store.manifest()
        print(f"Snapshot {manifest.version} holds {holdings(manifest.counts)}")
