"""A new learner is one file. This one gives each class a single concept: its mean cell."""

import numpy as np
import pytest
import torch

import cave
import cave_training
from cave.arrays import unit
from cave.extractor.network import network_input
from cave.head.matching import MatchingHead
from cave.photos.decoding import Photo
from cave.photos.framing import Framing
from cave_training.features.backbones.registry import new_network
from cave_training.learners.base import Fitted, Learner
from cave_training.learners.registry import register
from cave_training.recipes import Recipe
from tests.support.servers import serving
from tests.support.shapes import drawn, lay_out


class MeansRecipe(Recipe):
    fit: str = "means"
    backbone: str = "facebook/dinov2-small"
    framing: Framing = Framing(
        height=56, width=56, fill=1, max_stretch=2, padding=(0, 0, 0), counted="box"
    )
    photos: int = 5  # of each class


@register
class Means(Learner[MeansRecipe]):
    Settings = MeansRecipe

    def fit(self, data):
        torch.manual_seed(self.recipe.seed)
        network, framing = new_network(self.recipe.backbone).eval(), self.recipe.framing

        @torch.no_grad()
        def middle(item):
            frame = framing.frame(item.photo.size, item.box)
            canvas = frame.canvas(Photo(item.photo.path).crop(frame.region, frame.view_size))
            return (
                network(torch.tensor(network_input(canvas))[None])[0, :, 3:5, 3:5]
                .mean((1, 2))
                .numpy()
            )

        classes = data.dataset.classes
        objects = [data.dataset.objects_in("train", name)[: self.recipe.photos] for name in classes]
        means = unit(np.array([np.mean(list(map(middle, own)), axis=0) for own in objects]))
        stored = network.stored(framing.height, framing.width, frozen=True, half=False)
        return Fitted(stored, MatchingHead.of(classes, list(means[:, None]), means[:0]))


def test_it_trains_a_bundle_that_is_served_measured_and_edited(tiny_backbone, tmp_path):
    for number, name in enumerate(("red", "yellow")):
        lay_out(tmp_path / "data", name, range(20 * number, 20 * number + 10))
    changes = {"backbone": tiny_backbone, "photos": 6}
    model = cave_training.train(
        tmp_path / "data", tmp_path / "m", recipe="means", set=changes, work=tmp_path
    )
    assert not (tmp_path / "m/volumes.safetensors").exists()
    assert "`means` learner" in (tmp_path / "m/MODEL_CARD.md").read_text()
    with serving(model) as client, cave.connect(str(client.base_url)) as remote:
        for name in model.classes:
            answer = remote.explain(drawn(name, 99), box=(40, 40, 72, 72), pose=True)
            assert (answer.target, answer.pose) == (name, None) and answer.conservation.error < 1e-3
        assert remote.atlas("red")._repr_png_() == model.bundle.read("atlas/000/all.png")

    assert (
        cave_training.evaluate(model, tmp_path / "data", measure="all").figures["accuracy.boxed"].n
        == 4
    )
    assert cave_training.edit(model, tmp_path / "less", drop="red").classes == ["yellow"]
    with pytest.raises(cave.OptionError, match="the means learner cannot add a class"):
        cave_training.edit(model, tmp_path / "more", add=lay_out(tmp_path, "pink", range(10)))
    with pytest.raises(cave.CaveError, match="the means learner has no key 'epochs'"):
        cave_training.train(tmp_path / "data", tmp_path / "n", recipe="means", set="epochs=1")
