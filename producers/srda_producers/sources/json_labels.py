"""Tell JSON label files apart: COCO, Label Studio, or a table with an object for each row."""

import json
import re
from typing import Any

from srda_producers.sources.coco import coco_mentions, is_coco
from srda_producers.sources.label_studio import is_task, task_mentions
from srda_producers.sources.mentions import Mention, NotLabels, Unreadable
from srda_producers.sources.options import Options
from srda_producers.sources.rows import required_columns, row_mentions
from srda_schemas import SrdaError

_SPACE = re.compile(r"\s*")


def json_mentions(name: str, data: bytes, options: Options) -> list[Mention]:
    """The file holds one JSON value, or one on each line."""
    values = _values(name, data)
    if len(values) == 1 and isinstance(values[0][1], list):
        values = [(f"item {number}", each) for number, each in enumerate(values[0][1], 1)]
    if not values:
        raise NotLabels(f"{name} is empty")
    try:
        if is_coco(first := values[0][1]):
            return list(coco_mentions(name, first, options))
        if is_task(first):
            return list(task_mentions(name, [task for _, task in values], options))
    except (KeyError, TypeError, AttributeError, ValueError, IndexError) as error:
        kind = "COCO" if is_coco(first) else "Label Studio"
        cause = f"the key {error} is missing" if isinstance(error, KeyError) else error
        raise SrdaError(f"{name} is not as {kind} defines it: {cause}") from error
    if not all(isinstance(row, dict) for _, row in values) or "shapes" in first:
        raise NotLabels(f"{name} is JSON, but neither COCO, Label Studio nor a list of rows")
    header = list(dict.fromkeys(key for _, row in values for key in row))
    columns = required_columns(name, header, options)
    return [each for at, row in values for each in row_mentions(f"{name} {at}", row, columns)]


def _values(name: str, data: bytes) -> list[tuple[str, Any]]:
    try:
        text = data.decode("utf-8-sig")
    except UnicodeError as error:
        raise Unreadable(f"{name} is not UTF-8 text; save it as UTF-8") from error
    decoder, values, at, line = json.JSONDecoder(), [], 0, 1
    try:
        while (start := _SPACE.match(text, at).end()) < len(text):  # type: ignore[union-attr]
            line += text.count("\n", at, start)
            value, at = decoder.raw_decode(text, start)
            values.append((f"line {line}", value))
            line += text.count("\n", start, at)
    except json.JSONDecodeError as error:
        rest = text[error.pos :]
        cause = (
            "it is cut short"
            if not rest or error.msg.startswith("Unterminated")
            else "it has a comment or a code fence"
            if rest.startswith(("//", "/*", "#", "```"))
            else "a comma follows the last item"
            if rest[0] in "]}" and text[: error.pos].rstrip().endswith(",")
            else error.msg
        )
        raise Unreadable(f"{name} is not valid JSON at line {error.lineno}: {cause}") from error
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"{name} is not valid JSON: {error}") from error
    return values
