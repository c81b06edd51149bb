"""Run under torchrun: train, and save what each process ends with."""

import json
import os
import sys
from pathlib import Path

import torch

from cave.terminal import progress_bars
from cave_training import pipeline
from cave_training.learners.volumes.model import VolumeModel
from cave_training.recipes import load_recipe

data, work, batches, step = Path(sys.argv[1]), Path(sys.argv[2]), [], VolumeModel.step
VolumeModel.step = lambda self, batch, *rest: (
    batches.append(batch.points) or step(self, batch, *rest)
)
recipe = load_recipe("dino", json.loads(sys.argv[3]))
learner, _, _ = pipeline.train(data, recipe, progress_bars(show=False), work, "")
torch.save(
    {"state": learner.state_dict(), "points": batches[0]}, work / f"rank{os.environ['RANK']}"
)
