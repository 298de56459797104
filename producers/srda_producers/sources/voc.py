"""Pascal VOC: an XML file for each image, with an element for each box."""

import posixpath
from dataclasses import replace
from xml.etree import ElementTree

from srda_producers.sources.kinds import stem_of
from srda_producers.sources.mentions import Mention, NotLabels
from srda_producers.sources.options import Options

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def voc_mentions(name: str, data: bytes, options: Options) -> list[Mention]:
    """Corners count from 0, as today's labelling tools write them."""
    try:
        # Expat fetches no external entity, and limits how far the others expand.
        root = ElementTree.fromstring(data)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        if b"<annotation" not in data:
            raise NotLabels(f"{name} is not valid XML: {error}") from error
        return [Mention(name, problem=f"it is not valid XML: {error}")]
    if root.tag != "annotation":
        raise NotLabels(f"{name} is XML, but no Pascal VOC annotation; export VOC or COCO")
    # Renaming a pair of files leaves the old name inside, so the annotation's own name comes first.
    own, stated = stem_of(posixpath.basename(name)), (root.findtext("filename") or "").strip()
    names = (stated, own) if stem_of(stated) == own else (own, stated)
    image = Mention(name, tuple(filter(None, names)))
    image.set_group(root.findtext(options.group_column or "group"))
    mentions = []
    for element in root.iterfind("object"):
        mentions.append(mention := replace(image))
        mention.set_label(element.findtext("name"))
        corners = [element.findtext(f"bndbox/{corner}") for corner in _CORNERS]
        mention.set_box(corners, has_size=False)
    return mentions or [replace(image, background=True)]
