"""KServe's own client, against the service at a URL. It needs a Python of its own."""

import asyncio
import base64
import sys

import httpx
from kserve import InferenceRESTClient, InferInput, InferRequest, RESTConfig


async def main(url, photo):
    first, second = (InferenceRESTClient(RESTConfig(protocol=name)) for name in ("v1", "v2"))
    for client in first, second:
        assert await client.is_server_live(url) and await client.is_model_ready(url, "tiny")
    text = base64.b64encode(photo).decode()
    answer = await first.infer(
        url, {"instances": [{"image_bytes": {"b64": text}, "key": 7}]}, "tiny"
    )
    assert answer["predictions"][0]["key"] == 7 and answer["predictions"][0]["logits"]
    junk = InferRequest("tiny", [InferInput("image", [1], "BYTES", ["AAAA"])])
    for client, data in (first, {"instances": ["AAAA"]}), (second, junk):
        try:
            await client.infer(url, data, "tiny")
        except httpx.HTTPStatusError as error:
            print(error)


asyncio.run(main(sys.argv[1], sys.stdin.buffer.read()))
