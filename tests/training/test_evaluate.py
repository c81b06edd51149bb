import csv
import json
import re

import numpy as np
import pytest

import cave
from cave_research.ablations.randomisation import share_moved
from cave_research.table import merge
from cave_training import evaluate
from cave_training.cli import app
from cave_training.evaluation.report.document import read_report
from tests.support.photos import motorbike
from tests.support.rendered import write_csv
from tests.support.servers import assert_one_line_error, command


@pytest.fixture(scope="module")
def full(trained, rendered, tmp_path_factory):
    out = tmp_path_factory.mktemp("report")
    result = command(
        "cave-train",
        "evaluate",
        trained,
        rendered,
        "--out",
        out,
        "--measure",
        "all",
        "--sample",
        "4",
    )
    assert result.returncode == 0, result.stderr
    return out


@pytest.fixture
def run(trained, rendered, tmp_path):
    def run(data=rendered, **options):
        return evaluate(trained, data, tmp_path / "out", force=True, **options)

    return run


def test_the_figures_are_the_cards_and_the_rows_are_the_services(full, trained, rendered):
    report, model = read_report(full), cave.load(trained)
    shared = {
        name: f for name, f in model.bundle.manifest.figures.items() if name in report.figures
    }
    assert len(shared) >= 9 and shared == {
        name: report.figures[name].model_dump() for name in shared
    }
    rows = list(csv.DictReader((full / "predictions.csv").read_text("utf-8").splitlines()))
    assert sum(int(row["correct"]) for row in rows) / 24 == report.figures["accuracy.boxed"].value
    for row in rows[8::5]:
        answer = model.classify(
            rendered / row["image"], box=[row[k] for k in ("x0", "y0", "x1", "y1")]
        )
        assert (answer.label or "", round(answer.logits["car"], 4)) == (
            row["label"].lstrip("'"),
            float(row["logit_car"]),
        )


def test_every_measure_is_there_and_makes_sense(full):
    report = read_report(full)
    value = {name: figure.value for name, figure in report.figures.items()}
    assert report.skipped == {} and set(report.details["groups"]["nuisance"]) == {"rain", "sun"}
    assert sum(map(sum, report.details["confusion"]["counts"])) == 24
    assert value["accuracy.occluded_60_80"] < value["accuracy.boxed"]
    assert value["conservation_worst.nov-lrp"] < 1e-3 < value["conservation_median.vanilla-lrp"]
    assert 0 < value["strict_consistency.boxed"] < value["consistency.boxed"] < 1
    assert value["on_mesh.occluded_60_80"] < value["on_mesh.boxed"] / 1.5
    assert 0 < value["localisation.parts"] < value["coverage.mask"] < 1
    assert (value["sparsity.kmeans_6"], value["sparsity.pca_6"]) == pytest.approx((5 / 6, 0))
    assert value["fdd.kmeans_60"] < value["fdd.kmeans_5"] and value["dense.boxed"] > 0.8
    assert value["kmeans_6.boxed"] == value["accuracy.boxed"]
    for name in (
        "accuracy.fog",
        "baseline.snow",
        "nmf_6.boxed",
        "silhouette_volumes.occluded_20_40",
        "davies_bouldin_activations.boxed",
    ):
        assert name in value


def test_the_page_stands_alone_and_names_stay_text(full):
    page = (full / "report.html").read_text("utf-8")
    assert "=Seat &lt;i&gt;$" in page and "<i>" not in page
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    assert len(links) >= 7 and all(link.startswith("data:") for link in links)
    assert ",'=Seat <i>$," in (full / "predictions.csv").read_text("utf-8")


def test_image_and_class_alone_are_enough_and_errors_are_shown(run, rendered, tmp_path):
    labels = {"car0": "CAR", "car35": "CAR", "car1": "flask", "none0": "cloud"}
    write_csv(
        tmp_path / "bare.csv",
        [{"image": rendered / f"photos/{k}.png", "class": v} for k, v in labels.items()],
    )
    report = run(tmp_path / "bare.csv", fitted=True)
    assert (report.figures["accuracy.boxed"].value, report.figures["rejection"].n) == (
        pytest.approx(2 / 3),
        1,
    )
    assert (
        set(report.skipped) == {"context", "consistency", "localisation"}
        and "cloud" in report.notes[1]
    )
    assert "car1.png, box 0,0,128,112" in (tmp_path / "out/report.html").read_text("utf-8")


def test_a_researchers_own_method(run, tmp_path, monkeypatch):
    (tmp_path / "my_method.py").write_text(
        "import torch\n"
        "def gradient(model, image, concepts):\n"
        "    parts = model(image.requires_grad_())[0]\n"
        "    found = [torch.autograd.grad(parts[c], image, retain_graph=True) for c in concepts]\n"
        "    return torch.cat([maps for (maps,) in found])\n"
        "def corner(model, image, concepts):\n"
        "    maps = torch.zeros(len(concepts), *image.shape[2:])\n"
        "    maps[:, 0, 0] = 1\n"
        "    return maps\n"
        "def wrong(model, image, concepts):\n"
        "    return image[0, 0]\n"
    )
    monkeypatch.chdir(tmp_path)
    options = {"measure": ("localisation", "consistency"), "levels": (0,), "sample": 2, "top": 3}
    assert run(attribution="my_method:gradient", **options).figures["coverage.mask"].value > 0.1
    figures = run(attribution="my_method:corner", **options).figures
    assert [
        figures[name].value for name in ("coverage.mask", "on_mesh.boxed", "consistency.boxed")
    ] == [0, 0, 1]
    with pytest.raises(cave.OptionError, match=r"returned float32 of shape \(98, 98\)"):
        run(attribution="my_method:wrong", **options)


def test_each_ablation_is_one_option_away(run, full):
    swept = read_report(full).figures
    for name, options in {
        "dense": {"dense": True},
        "kmeans_10": {"concepts": 10},
        "pca_6": {"extraction": "pca"},
    }.items():
        report = run(measure=("accuracy", "consistency"), levels=(0,), sample=2, **options)
        assert report.figures["accuracy.boxed"] == swept[f"{name}.boxed"]
        assert ("consistency" in report.skipped) == (name == "dense")


def test_the_table_gives_mean_and_spread_over_seeds(full, tmp_path):
    paths = []
    for seed, method, accuracy in ((0, "nov-lrp", 0.8), (1, "nov-lrp", 0.9), (0, "grad-cam", 0.5)):
        content = json.loads((full / "report.json").read_bytes())
        content["options"] |= {"seed": seed, "attribution": method}
        content["figures"]["accuracy.boxed"]["value"] = accuracy
        paths.append(tmp_path / f"{seed}{method}.json")
        paths[-1].write_text(json.dumps(content))
    assert merge(list(map(read_report, paths)), ["accuracy.b*d"])[:2] == [
        ["figure", "attribution=nov-lrp (2 runs)", "attribution=grad-cam"],
        ["accuracy.boxed", "85.0% ± 7.1%", "50.0%"],
    ]
    table, figure = command("cave-train", "table", *paths).stdout, read_report(paths[2]).figures
    n, interval = figure["accuracy.boxed"].n, figure["accuracy.boxed"].interval()
    assert f"| accuracy.boxed | 85.0% ± 7.1% (n={n}) | 50.0% ({interval}, n={n}) |" in table
    assert f"| {content['model']['name']}: attribution=grad-cam |" in table


def test_reports_of_different_measures_are_one_run(full):
    report, names = read_report(full), ("accuracy.boxed", "coverage.mask")
    halves = [report.model_copy(update={"figures": {n: report.figures[n]}}) for n in names]
    assert merge(halves) == [
        ["figure", report.model["name"]],
        *([name, report.figures[name].text()] for name in names),
    ]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--measure", "speed"], "accuracy"),
        (["--attribution", "nowhere:f"], "cannot be imported"),
        (["--classes", "zebra"], "flask"),
        (["--concepts", "999"], "1 to 80"),
    ],
)
def test_a_mistake_is_named(trained, rendered, tmp_path, arguments, words):
    with pytest.raises(cave.CaveError, match=words):  # in this process, which has torch already
        app(
            ["evaluate", *map(str, (trained, rendered, "--out", tmp_path)), *arguments],
            standalone_mode=False,
        )


def test_a_report_is_not_replaced_without_force(trained, rendered, full):
    assert_one_line_error(
        command("cave-train", "evaluate", trained, rendered, "--out", full), "--force"
    )


def test_shuffled_weights_move_a_transformers_maps(full):
    value = {name: figure.value for name, figure in read_report(full).figures.items()}
    layers = ["decoder", "block_4", "block_3", "block_2", "block_1", "input"]
    assert [n.split(".")[1] for n in value if n.startswith("randomised.")] == layers
    assert all(0.01 < value[f"randomised_routes.{n}"] < value[f"randomised.{n}"] for n in layers)


@pytest.mark.long
def test_shuffled_weights_move_a_resnets_maps(resnet_model, tmp_path):
    motorbike().save(tmp_path / "a.png")
    (tmp_path / "a.csv").write_text("image,class\na.png,motorbike\n")
    report = evaluate(resnet_model, tmp_path / "a.csv", measure="randomisation")
    value = {name: figure.value for name, figure in report.figures.items()}
    assert 0 < value["randomised_routes.decoder"] < value["randomised_routes.stage_1"]
    assert len(value) == 12 and value["randomised.input"] > 0.3


def test_the_share_of_a_map_that_moved_by_hand():
    before = np.array([3.0, 1, 0])
    moved = [share_moved(before, np.array(after)) for after in ([6, 2, 0], [1, 1, 2], [0, 0, 0])]
    assert moved == [0, 0.5, 1]
