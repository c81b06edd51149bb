"""Run under torchrun: train, and save what each process ends with."""

import json
import os
import sys
from pathlib import Path

import torch

from cave_training.features import ranks
from cave_training.learners.registry import load_recipe
from cave_training.learners.volumes.model import VolumeModel
from tests.support.training import trained_model

data, work, batches, step = Path(sys.argv[1]), Path(sys.argv[2]), [], VolumeModel.step
VolumeModel.step = lambda self, batch, *rest: (
    batches.append(batch.points) or step(self, batch, *rest)
)
recipe = load_recipe("dino", json.loads(sys.argv[3]))
with ranks.together():
    learner = trained_model(data, recipe, work)
torch.save(
    {"state": learner.state_dict(), "points": batches[0]}, work / f"rank{os.environ['RANK']}"
)
