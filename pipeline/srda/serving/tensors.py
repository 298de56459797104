"""The Open Inference Protocol's messages: tensors in JSON, or in binary after the JSON."""

import base64
import json
import math
import struct
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from srda.serving.errors import invalid_fields
from srda_schemas import BadRecord

JSON_LENGTH = "Inference-Header-Content-Length"  # the header that says where binary data begin
DTYPES = {
    "BOOL": "?",
    "UINT8": "u1",
    "INT32": "<i4",
    "INT64": "<i8",
    "FP16": "<f2",
    "FP32": "<f4",
    "FP64": "<f8",
    "BYTES": "O",
}
_DATATYPES = {np.dtype(dtype): datatype for datatype, dtype in DTYPES.items()}
_LENGTH = struct.Struct("<I")  # before each element of a binary BYTES tensor


class _Message(BaseModel):
    model_config = ConfigDict(extra="forbid")
    parameters: dict[str, Any] | None = None

    def parameter(self, name: str, default: Any = None) -> Any:
        return (self.parameters or {}).get(name, default)


class Input(_Message):
    name: str
    shape: list[Annotated[int, Field(ge=0)]] = Field(max_length=4)
    datatype: str
    data: list[Any] | None = None


class Output(_Message):
    name: str


class InferenceRequest(_Message):
    id: str | None = None
    model_name: str | None = None  # KServe's client repeats it here
    inputs: list[Input]
    outputs: list[Output] | None = None


def decode(
    body: bytes, json_length: str | None, most: int
) -> tuple[InferenceRequest, dict[str, np.ndarray]]:
    """The request and its inputs. An input of over `most` byte strings is refused unread."""
    if json_length is not None and not (json_length.isdecimal() and len(json_length) < 20):
        raise BadRecord(f"{JSON_LENGTH} is not a number")
    at = len(body) if json_length is None else int(json_length)
    try:
        request = InferenceRequest.model_validate_json(body[:at])
    except ValidationError as error:
        raise BadRecord(invalid_fields(error)) from None
    tensors = {}
    for each in request.inputs:
        size = each.parameter("binary_data_size")
        try:
            if each.name in tensors:
                raise ValueError("it is given twice")
            if each.datatype not in DTYPES:
                raise ValueError(f"its datatype is none of {', '.join(DTYPES)}")
            if each.datatype == "BYTES" and math.prod(each.shape) > most:
                raise ValueError(f"it has more than {most} elements")
            if size is None:
                values = _from_json(each)
            elif isinstance(size, int) and 0 <= size <= len(body) - at:
                values, at = _from_binary(each, memoryview(body)[at : at + size]), at + size
            else:
                raise ValueError("its binary_data_size is past the end of the body")
            tensors[each.name] = values.reshape(each.shape)
        except (ValueError, TypeError, OverflowError, struct.error) as error:
            raise BadRecord(f"the input {each.name[:60]!r} cannot be read: {error}") from None
    if at != len(body):
        raise BadRecord("the body's length is not that of its JSON and its inputs' binary data")
    return request, tensors


def encode(
    fields: dict[str, Any], tensors: dict[str, np.ndarray], binary: set[str]
) -> tuple[bytes, dict[str, str]]:
    """A response's body and headers. Texts are arrays of objects."""
    outputs, chunks = [], []
    for name, values in tensors.items():
        output: dict[str, Any] = {"name": name, "shape": values.shape}
        output["datatype"] = _DATATYPES[values.dtype]
        if name in binary:
            chunks.append(_to_binary(values))
            output["parameters"] = {"binary_data_size": len(chunks[-1])}
        else:
            output["data"] = values.ravel().tolist()
        outputs.append(output)
    text = json.dumps(fields | {"outputs": outputs}).encode()
    if not binary:
        return text, {"Content-Type": "application/json"}
    headers = {"Content-Type": "application/octet-stream", JSON_LENGTH: str(len(text))}
    return b"".join([text, *chunks]), headers


def _from_json(tensor: Input) -> np.ndarray:
    if tensor.data is None:
        raise ValueError("it has no data")
    if tensor.datatype != "BYTES":
        with np.errstate(over="ignore"):  # what is not finite is refused later, by name
            return np.array(tensor.data, DTYPES[tensor.datatype])
    texts = np.array(tensor.data, object).ravel()
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("its elements are not all strings")
    # JSON cannot hold a file's bytes, so an image comes in base64.
    as_bytes = base64.b64decode if tensor.name == "image" else str.encode
    return np.array([as_bytes(text) for text in texts], object)


def _from_binary(tensor: Input, data: memoryview) -> np.ndarray:
    if tensor.datatype != "BYTES":
        return np.frombuffer(data, DTYPES[tensor.datatype])

    def strings() -> Iterator[bytes]:
        at = 0
        for _ in range(math.prod(tensor.shape)):
            start = at + _LENGTH.size
            at = start + _LENGTH.unpack_from(data, at)[0]
            yield bytes(data[start:at])
        if at != len(data):
            raise ValueError("its elements do not fill its binary_data_size")

    return np.array(list(strings()), object)


def _to_binary(values: np.ndarray) -> bytes:
    if values.dtype != object:
        return values.tobytes()
    return b"".join(_LENGTH.pack(len(data)) + data for data in map(str.encode, values.flat))
