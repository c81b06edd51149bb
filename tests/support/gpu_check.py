"""Try the GPU, offline: `make gpu-check`. With `--cpu` it goes through the same steps without one.

It trains a tiny model in torch. Where ONNX Runtime has CUDA, it then compares and times the
served graphs of that model, of one of close-ups, of one for inspection and of a tiny ResNet.
"""

import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest.mock import patch

import numpy as np
import onnxruntime
import torch

import cave
import cave_training
from benchmarks.servers import serving
from benchmarks.subjects import Subject
from cave.bundle.network import StoredNetwork
from cave.extractor.runtime import Extractor
from cave.graph.gpu import find_card
from cave.graph.sessions import PROVIDERS, Device
from cave_service.doctor import examine
from cave_service.settings import Settings
from cave_training.features.devices import best_device
from tests.support.engines import write_tiny_dinov2
from tests.support.plates import lay_out, trained_on
from tests.support.rendered import SMALL, write_dataset

RESNET = Path(__file__).parents[1] / "fixtures/format-1/tiny"
PROGRAM = sys.executable, "-c", "from cave_service.cli import main; main()"
LEAST_ACCURACY, MOST_DIFFERENCE = 0.6, 0.02  # of three classes; and of a logit


def train(work: Path) -> Path:
    write_dataset(work / "data")
    backbone = write_tiny_dinov2(work / "backbone")
    # A random backbone learns too little from altered views to tell a fault from bad luck.
    looks = "drawings", "renders", "cutouts", "grey", "scenes", "occluded", "jitter"
    plain = [f"views.{look}=0" for look in looks]
    changes, start = [*SMALL, *plain, f"backbone={backbone}", "epochs=16"], time.perf_counter()
    model = cave_training.train(work / "data", work / "tiny", set=changes, work=work)
    right = model.bundle.manifest.figures["accuracy.boxed"]["value"]
    seconds = time.perf_counter() - start
    print(f"torch {torch.__version__} on {best_device()}: {right:.0%} right after {seconds:.0f} s")
    if right < LEAST_ACCURACY:
        sys.exit("FAILED: the model has not learnt")
    return work / "tiny"


def train_close_ups(work: Path) -> Path:
    """Train on the same photos. Its quality is not judged, since its backbone is random."""
    changes = {"backbone": work / "backbone", "framing.size": 56, "epochs": 1, "reading": "object"}
    cave_training.train(work / "data", work / "close-ups", poses="none", set=changes, work=work)
    return work / "close-ups"


def train_inspection(work: Path) -> Path:
    data = lay_out(work / "plates", {"good": 6, "hole": 6})
    return trained_on(data, work).bundle.folder


def time_batches(folder: Path, device: Device) -> None:
    """Show what it costs that cuDNN plans afresh whenever a batch's size changes."""
    extractor = Extractor(StoredNetwork.of(cave.load(folder, "cpu").bundle).read, device, batch=2)
    image = np.zeros((3, *extractor.canvas))
    for name, sizes in ("in runs", [1] * 20 + [2] * 20), ("alternating", [1, 2] * 20):
        start = time.perf_counter()
        for size in sizes:
            extractor.extract([image] * size)
        each = (time.perf_counter() - start) / len(sizes)
        print(f"Batches of one and two on {device}, {name}: {1000 * each:.1f} ms each")


def print_cpu_nodes(folder: Path, device: Device) -> None:
    """Name the operators that were left to the CPU, since each costs a copy from the GPU."""
    opened, open_one = [], onnxruntime.InferenceSession

    def recording(graph, options, *arguments, **more):
        options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
        opened.append(open_one(graph, options, *arguments, **more))
        return opened[-1]

    # Sessions that are already open would be shared, and not recorded.
    with patch("onnxruntime.InferenceSession", recording), patch("cave.graph.sessions._open", {}):
        cave.load(folder, device).self_check()
    parts = [part for each in opened for part in each.get_provider_graph_assignment_info()]
    on_cpu = (part for part in parts if part.ep_name == PROVIDERS["cpu"])
    counts = Counter(node.op_type for part in on_cpu for node in part.get_nodes())
    listed = ", ".join(f"{count} {name}" for name, count in counts.most_common())
    print(f"Nodes of {folder.name} on the CPU: {listed or 'none'}")


def compare(folder: Path, device: Device, photos: list[Path]) -> None:
    for each in dict.fromkeys(["cpu", device]):
        examine(Settings.model_validate({"model": str(folder), "device": each}))
    models = cave.load(folder, "cpu"), cave.load(folder, device)
    logits = [[[*m.classify(photo).logits.values()] for photo in photos] for m in models]
    worst = float(np.ptp(logits, axis=0).max())
    print(f"On {len(photos)} photos, the logits on cpu and {device} differ by at most {worst:.1e}")
    if not worst <= MOST_DIFFERENCE:
        sys.exit("FAILED: the devices disagree")
    with serving(Subject(folder, device), program=PROGRAM) as server:
        for route in "/classify", "/explain":
            load = server.load(route, photos[0].read_bytes(), 2)
            print(f"{route} on {device}: {load.per_second:.0f} requests a second")


def main(on_cpu: bool) -> None:
    print(f"Card: {find_card() or 'none'}")
    if not (on_cpu or torch.cuda.is_available()):
        sys.exit("FAILED: torch sees no GPU. To try the other steps, add ARGS=--cpu")
    with tempfile.TemporaryDirectory() as scratch:
        trained = train(work := Path(scratch))
        photos = sorted((work / "data/photos").glob("*[0-9].png"))[::10]
        has_provider = "CUDAExecutionProvider" in onnxruntime.get_available_providers()
        device: Device = "cuda" if has_provider and not on_cpu else "cpu"
        for folder in trained, train_close_ups(work), train_inspection(work), RESNET:
            compare(folder, device, photos)
            print_cpu_nodes(folder, device)
        for folder in trained, RESNET:
            time_batches(folder, device)
        examine(Settings(model=str(trained), device=device, precision="fp16"))
    print("Passed." if device == "cuda" else "Passed, but ONNX Runtime did not run on a GPU.")


if __name__ == "__main__":
    main("--cpu" in sys.argv)
