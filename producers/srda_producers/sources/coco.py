"""COCO's JSON: lists of images, categories and annotations, joined by their ids."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from srda_producers.sources.cells import key_of, text_of
from srda_producers.sources.mentions import Mention, NotLabels
from srda_producers.sources.options import Options


def is_coco(value: Any) -> bool:
    return isinstance(value, dict) and isinstance(value.get("images"), list)


def coco_mentions(name: str, document: dict[str, Any], options: Options) -> Iterator[Mention]:
    """An annotation with no box labels its whole image, as in camera-trap data sets."""
    if options.needs_labels and not document.get("categories"):
        raise NotLabels(f"{name} lists images as COCO does, but no categories")
    labels = {key_of(each["id"]): each.get("name") for each in document.get("categories", ())}
    by_image = defaultdict(list)
    for annotation in document.get("annotations", ()):
        by_image[key_of(annotation.get("image_id"))].append(annotation)
    group = options.group_column or "group"
    ids = set()
    for image in document["images"]:
        file = text_of(image.get("file_name") or image.get("coco_url"))
        whole = Mention(f"{name} image {image['id']}", (file,))
        whole.set_group(image.get(group))
        if not file:
            whole.names, whole.problem = (), "it has no file_name"
        if (id := key_of(image["id"])) in ids:
            raise ValueError(f"two images have the id {id}")
        ids.add(id)
        if id not in by_image:
            whole.background = True
            yield whole
        for annotation in by_image.get(id, ()):
            mention = replace(whole, place=f"{name} annotation {annotation.get('id')}")
            mention.set_group(annotation.get(group))
            mention.set_label(labels.get(category := key_of(annotation.get("category_id"))))
            if category not in labels:
                mention.label_problem = f"its category {category} is not among the categories"
            if annotation.get("bbox"):
                mention.set_box(annotation["bbox"], has_size=True)
            yield mention
    for id in (each for each in by_image if each not in ids):
        yield Mention(f"{name} image {id}", problem="it is annotated, but not among the images")
