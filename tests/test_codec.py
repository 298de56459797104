import io

import fastavro
import pytest
from hypothesis import given
from hypothesis import strategies as st

from srda_schemas import (
    BadRecord,
    Box,
    Candidate,
    Codec,
    DeadLetter,
    Embedding,
    ImageRequest,
    LabelledImage,
    Origin,
    Prediction,
    clean_label,
    schema_of,
)
from srda_schemas.codec import single_object_header

CONFLUENT = b"\x00\x00\x00\x00\x07"
times, maybe = st.integers(0, 2**62), st.none() | st.text()
shared = {"timestamp": times, "source": st.text()}
metadata = st.dictionaries(st.text(), st.text(), max_size=3)
request = shared | {
    "id": maybe,
    "image": st.none() | st.binary(),
    "embedding": st.none() | st.builds(Embedding),
    "metadata": metadata,
    "box": st.none() | st.builds(Box, *[st.integers(-9, 9999)] * 4),
    "link": maybe,
    "picture": st.none() | st.binary(),
}
share = st.floats(0, 1)
any_record = st.one_of(
    st.builds(ImageRequest, **request),
    st.builds(LabelledImage, **request, label=maybe, correction=..., forget=..., rename_to=maybe),
    st.builds(
        Prediction,
        **shared,
        probability=share,
        version=times,
        top=st.lists(st.builds(Candidate, probability=share), max_size=3),
    ),
    st.builds(
        DeadLetter,
        **shared,
        origin=st.none() | st.builds(Origin, partition=st.integers(0, 99), offset=times),
    ),
)


@given(any_record, st.sampled_from([None, CONFLUENT, b""]))
def test_every_record_survives_every_framing(record, header):
    codec = Codec(type(record))
    assert codec.decode(codec.encode(record, header)) == record


@given(st.binary(max_size=64), st.sampled_from([b"", CONFLUENT, None]))
def test_any_bytes_give_a_record_or_a_reason(data, header):
    header = single_object_header(schema_of(LabelledImage)) if header is None else header
    try:
        assert isinstance(Codec(LabelledImage).decode(header + data), LabelledImage)
    except BadRecord as error:
        assert str(error)


def written(schema, header, fields):
    fastavro.schemaless_writer(out := io.BytesIO(), schema, fields)
    return header + out.getvalue()


@pytest.mark.parametrize("age", ["older", "newer"])
@pytest.mark.parametrize("framing", ["single", "confluent", "registry", "bare"])
def test_compatible_schemas_are_read(age, framing):
    schema = schema_of(LabelledImage)
    if age == "older":
        schema["fields"] = schema["fields"][:4]
    else:
        schema["fields"].insert(1, {"name": "camera", "type": "string", "default": "left"})
    header = {"single": single_object_header(schema), "bare": b""}.get(framing, CONFLUENT)
    data = written(schema, header, {"timestamp": 5, "label": "cat", "image": b"pixels"})
    if framing == "registry":
        codec = Codec(LabelledImage, registry={7: schema}.get)
    else:
        codec = Codec(LabelledImage, [schema])
    assert codec.decode(data) == LabelledImage(timestamp=5, label="cat", image=b"pixels")


@pytest.mark.parametrize(
    ("data", "reason"),
    [
        (None, "null"),
        (b"abc", "3 bytes"),
        (str({"label": "cat"}).encode(), "JSON"),
        (Codec(LabelledImage).encode(LabelledImage(label="a", image=b"x")) + b"!", "not exactly"),
        (b"\xc3\x01" + b"\x11" * 20, "unknown schema 1111"),
    ],
)
def test_bad_values_say_why(data, reason):
    with pytest.raises(BadRecord, match=reason):
        Codec(LabelledImage).decode(data)


def test_the_released_wire_format_is_read():
    data = bytes.fromhex("c30113a8f927e876161502020261020663617402027800000002026b0276000000")
    wanted = LabelledImage(timestamp=1, id="a", label="cat", image=b"x", metadata={"k": "v"})
    assert Codec(LabelledImage).decode(data) == wanted


@pytest.mark.parametrize(
    "fields",
    [
        {"image": b"x"},
        {"label": "cat"},
        {"label": " ", "image": b"x"},
        {"label": "a\nb", "image": b"x"},
        {"label": "a" * 257, "image": b"x"},
        {"label": "cat", "image": b"x", "embedding": Embedding("b", b"")},
        {"label": "cat", "image": b"x", "timestamp": -1},
        {"label": "cat", "image": b"x", "forget": True},
        {"correction": True},
        {"label": "cat", "link": "/photos/cat.png"},
        {"label": "cat", "image": b"x", "box": (5, 5, 5, 9)},
        {"label": "cat", "image": b"x", "box": (0, 0, 5)},
        {"label": "cat", "image": b"x", "box": (0, 0, float("nan"), 5)},
        {"label": "cat", "image": b"x", "box": (0, 0, 1e12, 5)},
        {"label": "cat", "id": "a", "correction": True, "box": (0, 0, 5, 5)},
        {"label": "cat", "image": b"x", "picture": b"x"},
    ],
)
def test_meaningless_records_are_refused(fields):
    with pytest.raises(BadRecord):
        LabelledImage(**fields).check()


def test_a_name_has_one_label():
    assert clean_label(" cafe\u0301") == clean_label("caf\u00e9 ") == "caf\u00e9"
    assert clean_label(7) == "7"


def test_each_box_is_an_image_of_its_own():
    boxes = [None, Box(0, 0, 5, 5), Box(0, 0, 5, 6), (0, 0, 5, 5)]
    requests = [ImageRequest(image=b"x", box=box) for box in boxes]
    assert len({each.identity for each in requests}) == 3
    assert [each.digest.hex() for each in requests] == [each.identity for each in requests]
