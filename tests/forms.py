"""One record in each form that srda reads, written as a program with no srda would."""

import base64
import json

from srda_schemas import Codec, ImageRequest, LabelledImage

_CODECS = {kind: Codec(kind) for kind in (ImageRequest, LabelledImage)}


def as_avro(image, **fields):
    """Like the others, it gives a message's value and headers."""
    kind = LabelledImage if "label" in fields else ImageRequest
    return _CODECS[kind].encode(kind(image=image, **fields)), []


def as_json(image, **fields):
    return json.dumps(fields | {"image": base64.b64encode(image).decode()}).encode(), []


def as_raw(image, **fields):
    return image, [(f"srda-{name}", str(value).encode()) for name, value in fields.items()]


def as_link(link, **fields):
    return json.dumps(fields | {"link": str(link)}).encode(), []


def allowing(folder, *prefixes):
    """A Kafka config that follows links under the prefixes."""
    (config := folder / "kafka.toml").write_text(
        f"[links]\nallow = {json.dumps(list(map(str, prefixes)))}"
    )
    return config
