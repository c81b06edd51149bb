"""Each rival learns what was planted, and has what makes it that method."""

import json
import math
import shlex
from unittest.mock import Mock

import pytest
import torch
from torch.nn.functional import cross_entropy, normalize

import cave
from cave.bundle.reading import Bundle
from cave.progress import reporting
from cave_research.options import RivalOptions as Options
from cave_research.rivals.base import CachedViews
from cave_research.rivals.lf_cbm import cubed_cosine, distinct
from cave_research.rivals.method import RIVALS, load_rival, read_rival
from cave_research.rivals.mgproto import WIDTH, MGProto
from cave_research.rivals.protopnet import ProtoPNet, TesNet
from cave_research.rivals.runner import accuracy, fit_rivals
from cave_training import evaluate
from cave_training.data.source import Source
from tests.support.servers import assert_one_line_error, command

CLASSES, CELLS, CHANNELS = 3, 9, 16


def planted(count, seed):
    """Class c has a strong channel c in one cell. Outside the box is any class's, stronger."""
    torch.manual_seed(seed)
    rows, labels, places = torch.arange(count), torch.arange(count) % 3, torch.randint(8, (count,))
    cells = 0.3 * torch.randn(count, CELLS, CHANNELS)
    cells[rows, places, labels] += 8
    # Only a prototype's best cell gets a gradient, so pure noise can hide the strong cell for good.
    cells[rows, :8, labels] += 0.5
    cells[rows, 8, torch.randint(3, (count,))] += 12
    counted = (torch.arange(CELLS) < 8).expand(count, -1)
    # Three phrases that the channels show, and two that nothing does.
    guides = torch.cat([cells[:, :8, :3].mean(dim=1), torch.randn(count, 2)], dim=1)
    twins = cells + 0.1 * torch.randn_like(cells)
    return CachedViews(cells.half(), counted, labels, twins.half(), guides), places


@pytest.fixture(scope="module")
def views():
    return planted(600, 0)[0]


@pytest.fixture(scope="module")
def heads(views):
    fitted = {}
    for name, kind in RIVALS.items():
        torch.manual_seed(0)
        fitted[name] = kind(CHANNELS, CLASSES, 5)
        fitted[name].fit(views, 40, kind.TRIED[0])
    return {name: head.requires_grad_(False) for name, head in fitted.items()}


@pytest.mark.parametrize("name", RIVALS)
def test_each_finds_the_planted_cell_and_ignores_what_is_outside_the_box(heads, name):
    head, (new, places) = heads[name], planted(60, 1)
    assert accuracy(head, new) > 0.95
    blanked = new.cells * new.counted[..., None]
    assert torch.allclose(head(blanked, new.counted), head(new.cells, new.counted))
    hits = 0
    for cells, counted, label, place in zip(
        new.cells, new.counted, new.labels, places, strict=True
    ):
        _, maps, importances = head.evidence(cells[None], counted[None], int(label))
        hits += maps[importances.argmax(), :8].argmax() == place
    assert hits >= 54  # chance is 7


@pytest.mark.parametrize("name", ["protopnet", "tesnet", "mgproto"])
def test_a_pushed_prototype_is_a_real_cell_of_its_own_class(heads, views, name):
    head = heads[name]
    prototypes = head.means if name == "mgproto" else head.prototypes.view(CLASSES, 5, -1)
    for label, own in enumerate(prototypes):
        real = head.embed(views.cells[views.labels == label][:, :8]).flatten(0, 1)
        gaps = (own[:, None] - real).abs().amax(dim=2).amin(dim=1)
        assert gaps.max() < 1e-4


def test_protopnets_score_and_tesnets_penalty_by_hand():
    head, cell = ProtoPNet(4, 1, 1), torch.zeros(1, 1, ProtoPNet.WIDTH)
    head.prototypes.data.zero_()[0, :2] = 1
    assert head.scores(cell).item() == pytest.approx(math.log(3 / 2.0001))

    head = TesNet(4, 2, 2)
    head.prototypes.data = torch.eye(TesNet.WIDTH)[:4].clone()
    assert head.penalty().item() == pytest.approx(-1e-7 * 2 / 2**0.5)
    head.prototypes.data[1] = head.prototypes.data[0]
    assert head.penalty().item() == pytest.approx(2e-4 - 1e-7 * 6**0.5 / 2**0.5)
    head.prototypes.data *= 7  # a projection does not depend on the basis's length
    assert head.scores(3 * torch.eye(TesNet.WIDTH)[None, :1])[0, 0].tolist() == [3, 3, 0, 0]


def test_pip_nets_sheet_is_sparse_and_it_abstains_when_nothing_is_present(heads, views):
    head = heads["pip-net"]
    assert head.sheet.min() == 0 and (head.sheet == 0).float().mean() > 0.2
    assert head.shares(views.cells[:4]).sum(dim=2).numpy() == pytest.approx(1, abs=1e-5)
    blank = RIVALS["pip-net"](CHANNELS, CLASSES, 20)
    assert not blank(torch.zeros(1, CELLS, CHANNELS), views.counted[:1]).any()


def test_mgprotos_em_recovers_a_planted_mixture_that_the_labels_cannot_move(heads, views):
    torch.manual_seed(0)
    head, centres = MGProto(4, 1, 2), torch.eye(WIDTH)[:2]
    head.means.data = normalize(0.3 * centres + 0.05 * torch.rand(2, WIDTH), dim=1)[None]
    cells = centres[[0] * 150 + [1] * 50] + 0.02 * torch.randn(200, WIDTH)
    optimiser = torch.optim.Adam([head.means], 1e-2)
    for _ in range(400):
        head.em_round([cells], optimiser)
    assert (normalize(head.means[0], dim=1) * centres).sum(dim=1).min() > 0.9
    # Smoothing takes 0.75 to (0.75 + 0.1) / 1.2.
    assert head.priors[0].tolist() == pytest.approx([0.708, 0.292], abs=0.03)

    head = MGProto(CHANNELS, CLASSES, 5)
    cross_entropy(head(views.cells[:9], views.counted[:9]), views.labels[:9]).backward()
    assert head.means.grad is None and head.first.weight.grad.any()
    assert (heads["mgproto"].priors > 0).sum(dim=1).tolist() == [4] * 3


def test_lf_cbm_drops_phrases_that_it_cannot_see_and_names_each_class_by_its_own(heads):
    head = heads["lf-cbm"]
    assert head.kept.tolist() == [True] * 3 + [False] * 2
    assert head.last.weight.argmax(dim=1).tolist() == [0, 1, 2]
    assert not head.last.weight[:, 3:].any()
    one, other = torch.tensor([[0.0], [0], [3]]), torch.tensor([[0.0], [3], [0]])
    assert cubed_cosine(one, other).item() == pytest.approx((1 - 8 - 8) / 66)
    # After the class come its synonym, a phrase, that phrase's twin, and two others.
    assert distinct(torch.eye(4)[[0, 0, 1, 1, 2, 3]], 1) == [2, 4, 5]


@pytest.mark.slow
def test_the_command_searches_stores_and_is_measured(trained, rendered, tmp_path):
    given = "rivals", trained, rendered, "--out", tmp_path, "--work", tmp_path / "work"
    done = command("cave-train", *given, "--methods=TesNet,pip-net", "--views=200", "--epochs=6")
    assert done.returncode == 0, done.stderr
    facts = read_rival(tmp_path / "tesnet")[0]
    assert [each.setting for each in facts.search] == list(TesNet.TRIED)
    assert facts.chosen.accuracy == max(each.accuracy for each in facts.search) > 0.5
    assert f"tesnet has the learning rate {facts.chosen.setting:g}." in done.stdout
    hint = shlex.split(done.stdout.partition("Measure one with:")[2])
    assert hint[2:6] == list(map(str, (trained, rendered, "--method", tmp_path / "tesnet")))
    parent = command(*hint[:5], tmp_path, "--out", tmp_path / "report")
    assert_one_line_error(parent, f"such as {tmp_path / 'pip-net'}")

    measure = "accuracy", "localisation", "consistency", "faithfulness", "pose"
    out, options = tmp_path / "report", {"sample": 2, "levels": (), "masking": ("input", "colour")}
    report = evaluate(
        trained,
        rendered,
        measure=measure,
        method=tmp_path / "tesnet",
        work=tmp_path / "work",
        **options,
    )
    assert report.options["method"] == "tesnet" and "pose" in report.skipped
    assert report.figures["accuracy.boxed"].low > 1 / 3
    assert report.figures["coverage.mask"].low < report.figures["coverage.mask"].high

    assert_one_line_error(command("cave-train", *given, "--methods=tesnet"), "--force")
    with pytest.raises(cave.OptionError, match="was fitted on version"):
        load_rival(tmp_path / "tesnet", cave.load().bundle, tmp_path)
    (tmp_path / "tesnet/head.safetensors").write_bytes(b"")
    with pytest.raises(cave.OptionError, match="damaged"):
        read_rival(tmp_path / "tesnet")
    (tmp_path / "tesnet/rival.json").write_text(json.dumps({"version": 2}))
    with pytest.raises(cave.OptionError, match="upgrade"):
        read_rival(tmp_path / "tesnet")
    with pytest.raises(cave.OptionError, match="give some of protopnet"):
        next(fit_rivals(Bundle(trained), Source(rendered), out, ["protopet"], Options()))


@pytest.mark.slow
def test_lf_cbm_warns_that_its_own_phrases_are_for_other_classes(
    trained, rendered, tmp_path, monkeypatch
):
    monkeypatch.setattr(
        "cave_research.rivals.runner.Phrasebook", Mock(side_effect=InterruptedError)
    )
    for phrases in None, tmp_path / "mine.txt":
        said, given = [], (Bundle(trained), Source(rendered), tmp_path, ["lf-cbm"])
        with reporting(said.append), pytest.raises(InterruptedError):
            next(fit_rivals(*given, Options(), phrases, tmp_path))
        assert ("--phrases" in str(said)) == (phrases is None)
