"""What one would write first: FastAPI, eager torch and Captum, with no limits and no overlay."""

import base64
import io
import sys
from pathlib import Path
from typing import Any

import numpy as np
import uvicorn
from fastapi import FastAPI, UploadFile
from PIL import Image

from benchmarks.rivals import Eager
from benchmarks.subjects import Subject


def create_app(model: Eager) -> FastAPI:
    app = FastAPI()

    @app.get("/readyz")
    def readyz() -> str:
        return "ready"

    @app.post("/classify")
    def classify(file: UploadFile) -> Any:
        image, counted = model.frame(file.file.read())
        return model.match(model.forward(image), counted).logits.tolist()

    @app.post("/explain")
    def explain(file: UploadFile) -> list[str]:
        maps = model.input_times_gradient(*model.frame(file.file.read()))
        pictures = []
        for values in maps.clip(min=0):
            encoded = io.BytesIO()
            pixels = (values / (values.max() or 1) * 255).astype(np.uint8)
            Image.fromarray(pixels).save(encoded, "PNG")
            pictures.append(base64.b64encode(encoded.getvalue()).decode())
        return pictures

    return app


if __name__ == "__main__":
    folder, device, port = sys.argv[1:]
    uvicorn.run(create_app(Eager(Subject(Path(folder), device))), port=int(port), log_level="error")
