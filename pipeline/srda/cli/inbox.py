"""`srda inbox`: images that wait for a label."""

import json
import os
from collections import Counter
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from srda.cli import options
from srda.cli.correct import edit
from srda.cli.source_options import SourceOptions, with_unlabelled_source
from srda.cli.terminal import count, print_row, progress, say
from srda.local.cache import cache_folder, write_whole
from srda_schemas import SrdaError, content_id

if TYPE_CHECKING:
    from srda.ledger.receipts import Receipt
    from srda.model import Model
    from srda.operations.inbox import Group

app = Typer(
    name="inbox",
    help="Group unknown and doubtful images, and label a group at once.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
Chosen = Annotated[
    list[str], Argument(metavar="ID...", help="Groups or images, as `srda inbox list` gives them.")
]


@app.command()
@with_unlabelled_source
def add(
    source_options: SourceOptions,
    sources: Annotated[list[str], Argument(help=f"Image files, or: {options.FILES}")],
    model: options.Model,
    every: Annotated[bool, Option("--all", help="Also those that the model is sure of.")] = False,
    backbone: options.MovedBackbone = None,
    threads: options.Threads = None,
) -> None:
    """Put images in the inbox, if the model does not know them or doubts its answer."""
    from srda.inference.classifier import batches
    from srda_producers.sources import open_source

    inbox = _open(model, backbone, threads).inbox
    entries = [e for each in sources for e in open_source(each, labelled=False, **source_options)]
    tally: Counter[str] = Counter()
    with progress() as bar:
        found = (each for batch in batches(entries) for each in inbox.add(batch, every))
        for each in bar.track(found, len(entries), description="Sorting"):
            tally[each.status] += 1
            if each.status == "rejected":
                say(f"rejected {each.source}: {each.reason}")
    words = {"waiting": "there already", "learned": "learned already", "full": "left out"}
    others = (f", {n:,} {words.get(kind, kind)}" for kind, n in tally.items() if kind != "added")
    print(f"Added {count(tally['added'], 'image')}{''.join(others)}; {len(inbox):,} now waiting")
    if tally["full"]:
        raise SrdaError("the inbox is full; label or dismiss some groups, and run this again")
    if tally["rejected"]:
        raise SrdaError(f"{count(tally['rejected'], 'file')} could not be read")


@app.command("list")
def list_groups(model: options.Model, as_json: options.Json = False) -> None:
    """List the groups, the most instructive first: id, images, likely class and a typical image."""
    groups = (opened := _open(model)).inbox.groups()
    with suppress(OSError):  # a group is then found only for as long as it is unchanged
        listed = {group.id: list(map(_digest, group.ids)) for group in groups}
        write_whole(_listing(opened), json.dumps(listed).encode())
    for group in groups:
        if as_json:
            print(json.dumps(asdict(group)))
        else:
            typical = group.images[0]
            print_row(group.id, len(group.images), group.guess or "?", typical.source or typical.id)
    if not groups:
        say("The inbox is empty")


@app.command()
def show(
    chosen: Chosen,
    model: options.Model,
    pictures: Annotated[
        Path | None, Option(metavar="DIR", help="Write their pictures in this folder.")
    ] = None,
) -> None:
    """List a group's images, the most typical first: id, answer, probability and source."""
    from srda_producers.pictures import media_type

    groups = (opened := _open(model)).inbox.groups()
    images = {image.id: image for group in groups for image in group.images}
    for number, id in enumerate(_image_ids(opened, chosen, groups), 1):
        image, saved = images[id], []
        if pictures and image.has_picture:
            # By number, since an id is the user's text and no safe name for a file.
            suffix = media_type(data := opened.inbox.picture(id)).removeprefix("image/")
            pictures.mkdir(parents=True, exist_ok=True)
            saved.append(pictures / f"{number:04d}-{content_id(data)[:8]}.{suffix}")
            saved[0].write_bytes(data)
        print_row(id, image.guess or "?", f"{image.probability:.3f}", image.source, *saved)


@app.command()
def label(
    chosen: Chosen,
    label: Annotated[str, Option(help="Their class, new or known.")],
    model: options.Model,
    but: Annotated[
        list[str] | None, Option("--except", metavar="ID", help="An image to leave in the inbox.")
    ] = None,
    topic: options.Topic = None,
    kafka_config: options.KafkaConfig = None,
) -> None:
    """Teach whole groups, or single images, under one label."""

    def teach(opened: "Model") -> "Receipt":
        ids = _image_ids(opened, chosen, opened.inbox.groups())
        if strangers := set(but or ()) - set(ids):
            raise SrdaError(f"--except names {min(strangers)!r}, which is not among those images")
        ids = [id for id in ids if id not in (but or ())]
        return opened.editor.await_learner(opened.inbox.label(ids, label))

    edit(model, topic, kafka_config, teach)


@app.command()
def dismiss(
    model: options.Model,
    chosen: Annotated[list[str] | None, Argument(metavar="ID...", help="Groups or images.")] = None,
    every: Annotated[bool, Option("--all", help="Empty the inbox.")] = False,
) -> None:
    """Erase groups or images from the inbox. A stream does not bring them back."""
    if every == bool(chosen):
        raise SrdaError("name groups or images to dismiss, or give --all")
    inbox = (opened := _open(model)).inbox
    ids = _image_ids(opened, chosen, inbox.groups()) if chosen else list(inbox)
    print(f"Dismissed {count(inbox.dismiss(ids), 'image')}")


def _open(model: str, backbone: str | None = None, threads: int | None = None) -> "Model":
    from srda.model import Model
    from srda.store.store import Store

    Store(model).manifest()  # or a mistyped path would become a model
    return Model(model, backbone=backbone, threads=threads)


def _image_ids(opened: "Model", chosen: list[str], groups: "list[Group]") -> list[str]:
    """Every label regroups the rest, so a group means the images that it had when it was listed."""
    waiting = {_digest(id): id for group in groups for id in group.ids}
    listed = {}
    with suppress(OSError, ValueError):
        listed = json.loads(_listing(opened).read_bytes())
    meant = {id: [waiting[each] for each in had if each in waiting] for id, had in listed.items()}
    meant |= {id: [id] for id in waiting.values()} | {group.id: group.ids for group in groups}
    if gone := [each for each in chosen if not meant.get(each)]:
        raise SrdaError(
            f"the inbox has no group or image {gone[0]!r} now; run `srda inbox list` again"
        )
    return list(dict.fromkeys(id for each in chosen for id in meant[each]))


def _listing(opened: "Model") -> Path:
    """This user's last listing of groups. It holds only digests, so a forget need not reach it."""
    return cache_folder("inbox") / _digest(opened.store.location)


def _digest(text: str) -> str:
    return content_id(os.fsencode(text))[:16]
