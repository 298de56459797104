"""Label Studio's JSON export: tasks, each with an image and people's annotations of it."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

from srda_producers.sources.columns import IMAGE_COLUMNS, find_column
from srda_producers.sources.mentions import Mention
from srda_producers.sources.options import Options


def is_task(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("data"), dict)


def task_mentions(name: str, tasks: list[Any], options: Options) -> Iterator[Mention]:
    """A model's predictions and cancelled annotations are no labels."""
    for number, task in enumerate(tasks, 1):
        data, image = task["data"], Mention(f"{name} task {task.get('id', number)}")
        keys = [options.image_column] if options.image_column else ["image", *IMAGE_COLUMNS, *data]
        if isinstance(file := data.get(find_column(list(data), keys)), str):
            image.names = (file,)
        else:
            image.problem = "it names no file; --image-column names the field that does"
        image.set_group(data.get(find_column(list(data), [options.group_column or "group"])))
        done = [each for each in task.get("annotations") or () if not each.get("was_cancelled")]
        done = [each for each in done if each.get("ground_truth")] or done
        opinions = [found for each in done if (found := _annotation(image, each, options))]
        if len({frozenset((each.label, each.box) for each in found) for found in opinions}) > 1:
            image.label_problem = "its annotations disagree; keep one, or mark it as ground truth"
            opinions = []
        yield from opinions[0] if opinions else [image]


def file_names(name: str) -> tuple[str, ...]:
    """The names that a file may have on disk, from the address under which Label Studio serves it.

    >>> file_names("/data/upload/3/8f3a2b1c-my%20cat.jpg")
    ('/8f3a2b1c-my cat.jpg', '/my cat.jpg')
    """
    if found := re.search(r"/data/local-files/?\?d=(.*)", name):
        return (f"/{unquote(found[1])}",)
    if found := re.search(r"/data/upload/(?:\d+/)?([0-9a-f]{8}-)?([^/]*)$", name):
        return f"/{found[1] or ''}{unquote(found[2])}", f"/{unquote(found[2])}"
    return (name,)


def regions(image: Mention, values: list[dict[str, Any]]) -> Iterator[Mention]:
    """Their sizes are in per cent of the image. One that is no upright box gives its bounds."""
    for value in values:
        mention = replace(image)
        mention.set_label(next((value[key] for key in value if key.endswith("labels")), None))
        try:
            xs, ys = zip(*_outline(value), strict=True)
            mention.set_box([min(xs), min(ys), max(xs), max(ys)], has_size=False)
        except (KeyError, TypeError, ValueError):
            mention.problem = "its region is no rectangle or polygon, or lacks a number"
        yield mention


def _annotation(image: Mention, annotation: dict[str, Any], options: Options) -> list[Mention]:
    """Its labelled regions or, if it has none, its choice for the whole image."""
    results = annotation.get("result") or []
    if options.label_column:
        results = [each for each in results if each.get("from_name") == options.label_column]
    values = [{**each, **each.get("value", {})} for each in results]
    if drawn := [each for each in values if any(key.endswith("labels") for key in each)]:
        return list(regions(image, drawn))
    chosen = [label for each in values for label in each.get("choices", ())]
    chosen += [path[-1] for each in values for path in each.get("taxonomy", ())]
    mention = replace(image)
    mention.set_label(chosen)
    controls = sorted({each.get("from_name", "") for each in values})
    if len(chosen) > 1 and len(controls) > 1:
        mention.label_problem = f"it answers {' and '.join(controls)}; --label-column chooses one"
    return [mention] if chosen else []


def _outline(value: dict[str, Any]) -> list[tuple[float, float]]:
    across, down = float(value["original_width"]) / 100, float(value["original_height"]) / 100
    if "points" in value:
        return [(float(x) * across, float(y) * down) for x, y in value["points"]]
    x, width = (float(value[key]) * across for key in ("x", "width"))
    y, height = (float(value[key]) * down for key in ("y", "height"))
    turn = math.radians(float(value.get("rotation") or 0))  # clockwise, about the first corner
    cos, sin = math.cos(turn), math.sin(turn)
    corners = (0, 0), (width, 0), (0, height), (width, height)
    return [(x + u * cos - v * sin, y + u * sin + v * cos) for u, v in corners]
