"""After each epoch: accuracy on photos that are not fitted, and a log for TensorBoard."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter

from cave.extractor.network import network_input
from cave.photos.decoding import Photo
from cave.photos.grid import Grid
from cave_training.data.dataset import HELD_OUT, VAL, Dataset, Object, evenly
from cave_training.learners.volumes.feeding import Feed

MOST_OBJECTS = 200


def watched(dataset: Dataset) -> dict[str, Sequence[Object]]:
    """The objects that are classified after each epoch, by split."""
    found = {split: dataset.objects_in(split) for split in (HELD_OUT, VAL)}
    return {split: evenly(objects, MOST_OBJECTS) for split, objects in found.items() if objects}


def open_log(folder: Path, first_epoch: int) -> SummaryWriter:
    """One file for the run, since TensorBoard misorders files that start in the same second."""
    # An epoch that is run again, after a kill, replaces what it logged before.
    return SummaryWriter(folder, purge_step=first_epoch)


def log_epoch(writer: SummaryWriter, epoch: int, losses: Mapping[str, float], feed: Feed) -> str:
    """Returns the same in a line."""
    scores = {s: _accuracy(feed, objects) for s, objects in watched(feed.views.dataset).items()}
    for group, values in (("loss", losses), ("accuracy", scores)):
        for name, value in values.items():
            writer.add_scalar(f"{group}/{name}", value, epoch)
    writer.flush()
    parts = [f"{name} {value:.3f}" for name, value in losses.items()]
    return ", ".join(parts + [f"{split} accuracy {value:.1%}" for split, value in scores.items()])


@torch.no_grad()
def _accuracy(feed: Feed, objects: Sequence[Object]) -> float:
    model, classes = feed.model, feed.views.dataset.classes
    head, recipe, hits = model.eval().head(classes), model.recipe, []
    for start in range(0, len(objects), recipe.batch_size):
        batch = objects[start : start + recipe.batch_size]
        frames = [recipe.framing.frame(item.scene.size, item.box) for item in batch]
        images = [
            network_input(frame.canvas(Photo(item.scene.path).crop(frame.region, frame.draft_size)))
            for item, frame in zip(batch, frames, strict=True)
        ]
        features = model.decode(feed.taps(torch.from_numpy(np.array(images))))
        for item, frame, cells in zip(batch, frames, features.cpu().numpy(), strict=True):
            logits = head.match(cells, Grid(frame, model.network.stride).counted).logits
            hits.append(logits.any() and classes[logits.argmax()] == item.label)
    model.train()
    return sum(map(bool, hits)) / len(hits)
