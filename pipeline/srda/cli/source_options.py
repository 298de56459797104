"""The options that say how to read files, for the commands that take a source."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from srda.cli import options
from srda.cli.option_groups import option_group

SourceOptions = dict[str, Any]  # keywords of `open_source`


def _text(metavar: str, help: str) -> Any:
    return Option(metavar=metavar, help=help)


def _given(
    label: options.Label = None,
    label_column: options.LabelColumn = None,
    image_column: Annotated[str | None, _text("NAME", "A table's column of images.")] = None,
    group_column: Annotated[str | None, _text("NAME", "A table's column of groups.")] = None,
    group: Annotated[str | None, _text("NAME", "One group, such as a shoot, for all.")] = None,
    images: Annotated[str | None, _text("DIR", "Where a label file's images are.")] = None,
    split: Annotated[str | None, _text("NAME", "The split to read, such as train, or all.")] = None,
    labels_from: Annotated[
        Literal["folders", "files"] | None, Option(help="If a folder has labels in both.")
    ] = None,
    whole_images: Annotated[
        bool | None, Option("--whole-images", help="Ignore boxes, and take each image whole.")
    ] = None,
    names_encoding: Annotated[
        str | None, _text("NAME", "Of the file names in an archive, such as cp932.")
    ] = None,
    fps: Annotated[
        float | None, Option(min=1e-6, help="Frames to take from each second of video. Default: 1.")
    ] = None,
) -> SourceOptions:
    given = {name: value for name, value in locals().items() if value is not None}
    if images:  # a job's workers may run in another folder
        given["images"] = str(Path(images).absolute())
    return given


with_source = option_group("source_options", _given)
with_unlabelled_source = option_group("source_options", _given, without=("label", "label_column"))
