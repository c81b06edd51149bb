"""Find the photo and the options in a body: multipart, JSON or raw bytes."""

import asyncio
import base64
import io
import json
from collections.abc import AsyncGenerator, Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from starlette.datastructures import Headers, UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from cave.errors import OptionError, quoted
from cave.options import MOST_HIDDEN
from cave.photos.decoding import FORMATS
from cave_service.problems import Problem

Kind = Literal["multipart", "json", "raw"]
Pairs = list[tuple[str, Any]]

_ENVELOPE = 100_000  # bytes allowed for boundaries, names and options
_MOST_JSON_VALUES = 1000 + 5 * MOST_HIDDEN  # a box is a bracket and four numbers
HOW_MANY = "send the photos as multipart files (curl -F file=@a.jpg -F file=@b.jpg)"
_HOW = (
    "send a photo as a multipart file (curl -F file=@car.jpg), as the raw body, "
    'or as JSON: {"image": "<base64>"}'
)


@dataclass(frozen=True)
class Upload:
    image: bytes
    options: Pairs


class File(NamedTuple):
    field: str
    name: str
    content: bytes


def kind_of(headers: Headers) -> Kind:
    media_type = headers.get("content-type", "").partition(";")[0].strip().lower()
    if media_type == "multipart/form-data":
        return "multipart"
    return "json" if media_type == "application/json" else "raw"


def body_limit(kind: Kind, max_bytes: int) -> int:
    """Return the body's limit. Base64 takes 4/3 of the bytes, or more if wrapped and escaped."""
    return {
        "raw": max_bytes,
        "multipart": max_bytes + _ENVELOPE,
        "json": int(max_bytes * 1.43) + _ENVELOPE,
    }[kind]


async def unpack(kind: Kind, headers: Headers, body: io.BytesIO) -> Upload:
    """Return the photo and options, and close `body`, so that the photo is not held twice."""
    with body:
        if not body.tell():
            raise Problem(400, "no_image", f"the request has no body: {_HOW}")
        if kind == "multipart":
            return await _from_form(headers, body)
        if kind == "json":
            return await asyncio.to_thread(_from_json, body.getvalue())
        if (raw := body.getvalue())[:64].lstrip().startswith(b'{"'):
            detail = "this looks like JSON, not a photo: send it as Content-Type: application/json"
            raise Problem(415, "unsupported_format", f"{detail}, or send {', '.join(FORMATS)}")
        return Upload(raw, [])


class _InMemoryParser(MultiPartParser):
    spool_max_size = 0  # never to disk: the body is already bounded, and the root may be read-only


async def read_form(
    headers: Headers, body: io.BytesIO, most: int, too_many: Exception
) -> tuple[list[File], Pairs]:
    """Return a form's files, of which there may be `most`, and its fields, and close `body`."""

    async def chunks() -> AsyncGenerator[bytes, None]:
        body.seek(0)
        while chunk := body.read(2**20):
            yield chunk

    async def parse() -> tuple[list[File], Pairs]:
        try:
            form = await _InMemoryParser(headers, chunks(), max_files=most, max_fields=50).parse()
        except (MultiPartException, ValueError) as error:
            if str(error).startswith("Too many files"):
                raise too_many from None
            detail = f"the multipart body is malformed ({quoted(error, 100)}): {_HOW}"
            raise Problem(400, "bad_multipart", detail) from None
        files, fields = [], []
        for field, part in form.multi_items():
            if isinstance(part, UploadFile):
                files.append(File(field, part.filename or "", await part.read()))
                await part.close()
            else:
                fields.append((field, part))
        return files, fields

    with body:  # the parser is a coroutine, but only computes, and so would hold up the probes
        return await (asyncio.to_thread(asyncio.run, parse()) if body.tell() > 2**20 else parse())


async def _from_form(headers: Headers, body: io.BytesIO) -> Upload:
    remedy = "send one photo a request, or use /batch"
    files, fields = await read_form(
        headers, body, 20, OptionError(f"there are many files: {remedy}")
    )
    if not files:
        raise Problem(400, "no_image", f"the form holds no file: {_HOW}")
    if len(files) > 1:
        field, name, _ = files[1]
        raise OptionError(f"{quoted(field)} holds a second file, {quoted(name)}: {remedy}")
    return Upload(files[0].content, fields)


def read_json(body: bytes, hook: Callable[[Pairs], Any] = dict, how: str = _HOW) -> Any:
    """Read a JSON object, as `hook` makes it of its pairs."""
    try:
        # Megabytes of small values would take gigabytes as Python objects. Base64 has neither mark.
        if body.count(b",") + body.count(b"[") > _MOST_JSON_VALUES:
            raise ValueError("it holds too many values")
        if type(content := json.loads(body, object_pairs_hook=hook)) is not hook:
            raise ValueError("it is not an object")
    except (ValueError, RecursionError) as error:
        cause = "it is not text" if isinstance(error, UnicodeDecodeError) else str(error)[:100]
        raise Problem(400, "bad_json", f"the JSON body cannot be read ({cause}): {how}") from None
    return content


def _from_json(body: bytes) -> Upload:
    pairs = read_json(body, tuple)  # keeps repeated keys
    images = [value for key, value in pairs if key == "image"]
    if len(images) > 1:
        raise OptionError("'image' is given twice: send one photo a request")
    if not images or not isinstance(images[0], str) or not images[0]:
        raise Problem(400, "no_image", f"the JSON has no 'image' string: {_HOW}")
    return Upload(from_base64(images[0]), [pair for pair in pairs if pair[0] != "image"])


def from_base64(text: str) -> bytes:
    start = text[:20].lstrip().lower()
    if start.startswith(("http://", "https://")):
        raise Problem(400, "bad_base64", f"the service never fetches a URL: {_HOW}")
    if start.startswith("data:"):
        text = text.partition(",")[2]
    if _spaces_were_pluses(data := text.lstrip().rstrip("= \t\r\n" if "=" in text else "\r\n")):
        text = data.replace(" ", "+")
    try:
        bare = (
            text.encode("ascii").translate(bytes.maketrans(b"-_", b"+/"), b" \t\r\n").rstrip(b"=")
        )
        return base64.b64decode(bare + b"=" * (-len(bare) % 4), validate=True)
    except ValueError:
        detail = "'image' is not base64: send the file's bytes as base64, or as a data: URI"
        raise Problem(400, "bad_base64", detail) from None


def _spaces_were_pluses(text: str) -> bool:
    """Say whether decoding a form turned each + into a space. Wrapping spaces come evenly."""
    if " " not in text or any(mark in text for mark in "+-_"):
        return False
    first, *rest = map(len, text[:100_000].split())
    even = all(size == first for size in rest[:-1]) and all(size <= first for size in rest)
    return first % 4 > 0 or not even
