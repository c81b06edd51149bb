"""An explanation's time outside ONNX Runtime, which a GPU would not shorten."""

import json
import statistics
import time
from typing import Any
from unittest.mock import patch

import cave
from benchmarks.subjects import LABEL, photo
from cave.graph.sessions import Session
from cave.terminal import new_app, run_app

app = new_app("Time an explanation and its JSON on one core, less what ONNX Runtime takes.")


@app.command()
def main(width: int = 500, rounds: int = 25) -> None:
    model, data, run = cave.load(device="cpu", threads=1), photo(width), Session.run
    inside: list[float] = []

    def timed(*given: Any, **named: Any) -> Any:
        start, outputs = time.perf_counter(), run(*given, **named)
        inside.append(time.perf_counter() - start)
        return outputs

    passes, outside = [], []
    with patch.object(Session, "run", timed):
        for _ in range(rounds):
            inside.clear()
            model.classify(data)
            passes.append(sum(inside))
            inside.clear()
            start = time.perf_counter()
            json.dumps(model.explain(data, target=LABEL).to_dict())
            outside.append(time.perf_counter() - start - sum(inside))
    rest, one = statistics.median(outside), statistics.median(passes)
    print(f"{rest * 1000:.0f} ms, or {rest / one:.2f} of a forward pass's {one * 1000:.0f} ms.")


if __name__ == "__main__":
    run_app(app)
