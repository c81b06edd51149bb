import pytest

from tests.support.engines import write_shallow_dinov2
from tests.support.rendered import SMALL
from tests.support.servers import command


@pytest.fixture(scope="session")
def trained(rendered, tmp_path_factory):
    """A bundle's folder, made by the real command with the default recipe."""
    folder = tmp_path_factory.mktemp("trained")
    backbone = write_shallow_dinov2(folder / "shallow-dinov2")
    settings = [*SMALL, f"backbone={backbone}", "epochs=12"]
    overrides = [word for setting in settings for word in ("--set", setting)]
    (recipe := rendered / "dino.toml").write_text(
        'base = "dino"\n' + (rendered / "recipe.toml").read_text()
    )
    where = ["--out", folder / "shapes", "--work", folder / "work"]
    result = command("cave-train", "run", rendered, "--recipe", recipe, *where, *overrides)
    assert result.returncode == 0, result.stderr
    assert "The canvas is 98×98" in result.stderr
    return folder / "shapes"
