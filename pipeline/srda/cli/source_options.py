"""The options that say how to read files, for the commands that take a source."""

from typing import Any

from srda.cli import options
from srda.cli.option_groups import option_group

SourceOptions = dict[str, Any]  # keywords of `open_source`


def _given(label: options.Label = None, label_column: options.LabelColumn = None) -> SourceOptions:
    return {name: value for name, value in locals().items() if value is not None}


with_source = option_group("source_options", _given)
with_unlabelled_source = option_group("source_options", _given, without=("label", "label_column"))
