"""The training loop, and its log for TensorBoard."""

import ctypes
import math
import platform
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch
from torch.utils.tensorboard import SummaryWriter

from cave.geometry.volume import Volume
from cave.photos.grid import Grid
from cave.progress import say, track
from cave_training.data.dataset import HELD_OUT, VAL, Dataset, Object, evenly
from cave_training.errors import RecipeError
from cave_training.features import ranks
from cave_training.features.backbones.registry import new_network
from cave_training.features.devices import best_device
from cave_training.features.views import plain_view
from cave_training.learners.volumes.checkpoint import load_checkpoint, save_checkpoint
from cave_training.learners.volumes.feeding import CachedFeed, Feed
from cave_training.learners.volumes.model import VolumeModel
from cave_training.learners.volumes.recipe import VolumesRecipe
from cave_training.learners.volumes.views import ViewSampler

MOST_OBJECTS = 200


def fit(dataset: Dataset, volumes: list[Volume], recipe: VolumesRecipe, checkpoint: Path) -> Feed:
    """Train, or finish the run that `checkpoint` holds. The feed has the model."""
    device, rank, count = best_device(), ranks.rank(), ranks.count()
    if recipe.batch_size < 2 * count:
        raise RecipeError(f"{count} processes share each batch: set batch_size={2 * count} or more")
    _keep_freed_memory()
    torch.manual_seed(recipe.seed)
    network = new_network(recipe.backbone, recipe.decoder, recipe.dropout)
    views = ViewSampler(dataset, volumes, recipe, network.stride)
    model = VolumeModel(network, recipe, volumes, views.visibility(), device, views.anatomies)
    optimiser = torch.optim.Adam(
        [parameter for parameter in model.parameters() if parameter.requires_grad],
        weight_decay=recipe.weight_decay,
        decoupled_weight_decay=recipe.schedule == "one-cycle",
        fused=True,
    )
    finished = load_checkpoint(checkpoint, model, optimiser)
    if finished:
        say(f"Resuming after epoch {finished}, from {checkpoint}")

    feed: Feed
    if recipe.cached_views and not recipe.train_backbone:
        spare = sum(map(len, watched(dataset).values()))
        feed = CachedFeed(views, model, checkpoint.parent, spare)
        size = f"The features of {feed.count} views take {feed.gigabytes:.2g} GB"
        bound = f"which is kept under {recipe.cache_gb:g} GB"
        say(f"{size} in {feed.cache.folder}, {bound}")
    else:
        feed = Feed(views, model)
    if model.parts and not finished:
        if teacher := model.parts.teacher:
            with torch.no_grad():
                batches = ((batch, taps[0]) for batch, taps in feed.first("Learning the marks"))
                teacher.fit(batches, model.parts.thorough)
        model.find_parts(feed.sample)
    ranks.copy_first([*model.parameters(), *model.buffers()])
    turns = feed.steps * recipe.echoes
    log = open_log(checkpoint.with_suffix(""), finished + 1) if ranks.is_first() else None
    model.train()
    for epoch in range(finished, recipe.epochs):
        torch.manual_seed(recipe.seed * 100_003 + epoch + rank * 2**50)
        settling = epoch >= max(1, round(recipe.epochs * (1 - recipe.settle)))
        means: dict[str, float] = defaultdict(float)
        steps = track(feed.epoch(epoch), "Fitting", recipe.epochs * turns, epoch * turns)
        for step, (batch, taps) in enumerate(steps):
            terms = model.step(batch, settling, taps)
            with _repeatable(device):
                (torch.stack(list(terms.values())).sum() / recipe.accumulate).backward()
            if (step + 1) % recipe.accumulate == 0 or step + 1 == turns:
                optimiser.param_groups[0]["lr"] = learning_rate(recipe, epoch + step / turns)
                ranks.average_gradients(optimiser.param_groups[0]["params"])
                optimiser.step()
                optimiser.zero_grad()
            for name, value in terms.items():
                means[name] += value.item() / turns
        means = ranks.mean(means)
        if not math.isfinite(sum(means.values())):
            raise RecipeError(f"the loss diverged in epoch {epoch + 1}: lower learning_rate")
        if not settling:
            model.recluster()
        # Each process has its own batch norm statistics, and only the first one's are saved.
        ranks.copy_first([b for name, b in model.named_buffers() if "banks" not in name])
        if log:
            summary = log_epoch(log, epoch + 1, means, feed)
            save_checkpoint(checkpoint, epoch + 1, model, optimiser)
            say(f"Epoch {epoch + 1}/{recipe.epochs}: {summary}")
    if log:
        log.close()
    model.eval()
    return feed


@contextmanager
def _repeatable(device: torch.device) -> Iterator[None]:
    """Make a CPU deterministic, or its threads would sum an indexed gradient in any order."""
    before = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode(max(before, int(device.type == "cpu")))
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)


def _keep_freed_memory() -> None:
    """Stop glibc from unmapping freed tensors, since mapping the next ones takes 30% of a step."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        for option in (trim_threshold, mmap_threshold):
            ctypes.CDLL(None).mallopt(option, 2**31 - 1)


def learning_rate(recipe: VolumesRecipe, epochs_done: float) -> float:
    if recipe.schedule == "step":
        return recipe.learning_rate * (1 if epochs_done < 1 else 0.2)
    done = epochs_done / recipe.epochs
    return recipe.learning_rate * min(0.1 + 18 * done, 1) * (1 + math.cos(math.pi * done)) / 2


def watched(dataset: Dataset) -> dict[str, Sequence[Object]]:
    """Return the objects that are classified after each epoch, by split."""
    found = {split: dataset.objects_in(split) for split in (HELD_OUT, VAL)}
    return {split: evenly(objects, MOST_OBJECTS) for split, objects in found.items() if objects}


def open_log(folder: Path, first_epoch: int) -> SummaryWriter:
    """Open one log file for the run, as TensorBoard misorders files begun in the same second."""
    # An epoch that is run again, after a kill, replaces what it logged before.
    return SummaryWriter(folder, purge_step=first_epoch)


def log_epoch(writer: SummaryWriter, epoch: int, losses: Mapping[str, float], feed: Feed) -> str:
    """Log the epoch's losses and accuracies, and return them as one line of text."""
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
        frames, images = zip(*(plain_view(item, recipe.framing) for item in batch), strict=True)
        features = model.decode(feed.taps(torch.from_numpy(np.array(images))))
        for item, frame, cells in zip(batch, frames, features.cpu().numpy(), strict=True):
            logits = head.match(cells, Grid(frame, model.network.stride).counted).logits
            hits.append(logits.any() and classes[logits.argmax()] == item.label)
    model.train()
    return sum(map(bool, hits)) / len(hits)
