"""The Open Inference Protocol's tensors, as JSON and in its binary extension."""

import json
import struct
from collections.abc import Mapping
from typing import Any

import numpy as np
from fastapi import Response
from pydantic import BaseModel, NonNegativeInt, ValidationError

from cave.arrays import Floats
from cave.errors import OptionError, describe, quoted
from cave_service.problems import Problem
from cave_service.web.intake import from_base64, read_json

JSON_LENGTH = "Inference-Header-Content-Length"
_HOW = "send one input named image, of datatype BYTES, whose elements are photos' files"


class _Asked(BaseModel):
    name: str
    parameters: dict[str, Any] | None = None

    def says(self, parameter: str, otherwise: Any = None) -> Any:
        return (self.parameters or {}).get(parameter, otherwise)


class _Input(_Asked):
    shape: list[NonNegativeInt]
    datatype: str
    data: list[str] | list[list[str]] = []


class Inference(BaseModel):
    id: str | None = None
    parameters: dict[str, Any] | None = None
    inputs: list[_Input]
    outputs: list[_Asked] | None = None


def read_inference(
    body: bytes, json_length: str | None, most: int
) -> tuple[Inference, list[bytes]]:
    """Return the request and its photos, which are cut off at one more than `most`."""
    length = json_length or str(len(body))
    if not (length.isdecimal() and len(length) < 12 and int(length) <= len(body)):
        raise _bad(f"{JSON_LENGTH} must be the length of the JSON")
    try:
        asked = Inference.model_validate(read_json(body[: int(length)], how=_HOW))
    except ValidationError as error:
        raise _bad(describe(error)) from None
    if [(each.name, each.datatype) for each in asked.inputs] != [("image", "BYTES")]:
        raise _bad(_HOW)
    given, images, at = asked.inputs[0], [], int(length)
    if given.says("binary_data_size") is None:
        texts = [text for row in given.data for text in ([row] if isinstance(row, str) else row)]
        images, given.data = list(map(from_base64, texts)), []
    elif given.says("binary_data_size") != len(body) - at:
        raise _bad("binary_data_size is not the number of bytes after the JSON")
    while at < len(body) and len(images) <= most:
        end = at + 4 + int.from_bytes(body[at : at + 4], "little")
        if end > len(body):
            raise _bad("an element is cut short: each starts with its length, in four bytes")
        images.append(body[at + 4 : end])
        at = end
    if not images or (len(images) <= most and len(images) != np.prod(given.shape, dtype=object)):
        raise _bad(f"the shape is {quoted(given.shape)}, and there are {len(images)} photos")
    return asked, images


def check_outputs(asked: Inference, known: Mapping[str, object]) -> None:
    for each in asked.outputs or []:
        if each.name not in known:
            raise OptionError(f"there is no output {quoted(each.name)}, only {', '.join(known)}")
        if each.says("classification"):
            raise OptionError("the classification extension is not served: ask for `label`")


def write_inference(
    asked: Inference, head: dict[str, Any], tensors: Mapping[str, list[str] | Floats]
) -> Response:
    outputs, raw = [], []
    for each in asked.outputs or [_Asked(name=name) for name in tensors]:
        if isinstance(values := tensors[each.name], list):
            entry: dict[str, Any] = {"datatype": "BYTES", "shape": [len(values)], "data": values}
            packed = b"".join(struct.pack("<I", len(b)) + b for b in map(str.encode, values))
        else:
            entry = {"datatype": "FP32", "shape": values.shape, "data": values.ravel().tolist()}
            packed = values.astype("<f4").tobytes()
        if each.says("binary_data", (asked.parameters or {}).get("binary_data_output")):
            del entry["data"]
            entry["parameters"] = {"binary_data_size": len(packed)}
            raw.append(packed)
        outputs.append({"name": each.name} | entry)
    text = json.dumps(head | {"outputs": outputs}).encode()
    if not raw:
        return Response(text, media_type="application/json")
    headers = {JSON_LENGTH: str(len(text))}
    return Response(b"".join([text, *raw]), headers=headers, media_type="application/octet-stream")


def _bad(cause: str) -> Problem:
    return Problem(400, "bad_tensor", f"the inference request cannot be read: {cause}")
