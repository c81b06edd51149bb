"""The training image. `make test-containers TRAINING=1` builds it, and runs this."""

import cave
from tests.containers.stack import ENGINE, run
from tests.support.engines import write_shallow_dinov2
from tests.support.shapes import drawn, lay_out


def test_it_trains_a_tiny_model_as_a_user_with_no_name(tmp_path):
    write_shallow_dinov2(tmp_path / "backbone")
    for number, name in enumerate(("red", "yellow")):
        lay_out(tmp_path / "photos", name, range(12 * number, 12 * number + 12))
    run("chmod", "-R", "a+rwX", tmp_path)
    alone = "--rm", "--network", "none", "--user", "4321:4321", "-v", f"{tmp_path}:/model_store"
    small = "--poses", "none", "--set", "backbone=backbone", "--set", "framing.size=112"
    run(
        ENGINE,
        "run",
        *alone,
        "-w",
        "/model_store",
        "cave:training",
        "run",
        "photos",
        *small,
        "--out",
        "mine",
    )
    assert cave.load(tmp_path / "mine").classify(drawn("yellow", 99)).label == "yellow"
