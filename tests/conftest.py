import os
import shutil
import subprocess

import pytest
from hypothesis import settings

import cave
from tests.support.photos import ABSENT, ROOT, TINY, blobs, encode

pytest.register_assert_rewrite("tests.support.answers", "tests.support.servers")
pytest_plugins = ["tests.support.browser"]
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

for _name in [name for name in os.environ if name.startswith("CAVE_") and "_TEST_" not in name]:
    del os.environ[_name]  # a developer's own settings must not reach the tests


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    # What is not in the repository cannot be asked of whoever runs its checks.
    excused = report.skipped and (hasattr(report, "wasxfail") or ABSENT in report.longrepr[-1])
    if report.skipped and not excused and os.environ.get("CAVE_TEST_NO_SKIPS"):
        report.outcome, report.longrepr = "failed", f"CI allows no skip: {report.longrepr[-1]}"
    return report


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A model is trained once: in the slow tier, by one worker. Other tests go file by file."""
    for item in items:
        shared = [name for name in ("trained", "flat_bundle") if name in item.fixturenames]
        item.add_marker(pytest.mark.xdist_group(shared[0] if shared else item.path.stem))
        if shared or item.get_closest_marker("long"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def model():
    """The built-in model."""
    return cave.load()


@pytest.fixture(scope="session")
def former_models(tmp_path_factory):
    """A folder with the built-in models of the first two releases, from the git history."""
    folder, names = tmp_path_factory.mktemp("former"), ["pascal12-resnet", "pascal12-mesh"]
    git = ["git", "archive", "3917de5:model_store", *names]
    if (archive := subprocess.run(git, cwd=ROOT, capture_output=True)).returncode:
        pytest.skip(f"{ABSENT}the git history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    return folder


@pytest.fixture(scope="session")
def resnet_model(former_models):
    """The built-in model as first released."""
    return cave.load(former_models / "pascal12-resnet")


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    from tests.support.engines import write_tiny_dinov2

    return write_tiny_dinov2(tmp_path_factory.mktemp("backbones") / "tiny-dinov2")


@pytest.fixture(scope="session")
def tiny():
    return cave.load(TINY)


@pytest.fixture(scope="session")
def png():
    return encode(blobs(0))


@pytest.fixture(scope="session")
def rendered(tmp_path_factory):
    from tests.support.rendered import write_dataset

    folder = tmp_path_factory.mktemp("rendered")
    write_dataset(folder)
    return folder


@pytest.fixture(scope="session")
def folders(rendered, tmp_path_factory):
    folder = tmp_path_factory.mktemp("folders")
    for name in ("car", "chair", "bottle"):
        (folder / name).mkdir()
        for index in range(30):
            shutil.copy(rendered / f"photos/{name}{index}.png", folder / name)
    return folder


@pytest.fixture(scope="session")
def trained(rendered, tmp_path_factory):
    """A bundle's folder, made by the real command with the default recipe."""
    from tests.support.engines import write_shallow_dinov2
    from tests.support.rendered import SMALL
    from tests.support.servers import command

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


@pytest.fixture(scope="session")
def flat_bundle(folders, tmp_path_factory):
    """Trained from class folders, with no viewpoints."""
    import cave_training
    from tests.support.rendered import RESNET18, SMALL

    work, changes = tmp_path_factory.mktemp("flat"), [*SMALL, RESNET18, "poses=none"]
    cave_training.train(folders, work / "flat", recipe="quick", set=changes, work=work)
    return work / "flat"


@pytest.fixture(scope="session")
def voc():
    if not (shared := ROOT.parent / "shared").is_dir():
        pytest.skip(f"{ABSENT}the voc-pose photos, in ../shared")
    return shared / "voc-pose"


@pytest.fixture
def redis_server(tmp_path):
    from tests.support.servers import RedisServer

    if not shutil.which("redis-server"):
        pytest.skip("redis-server is not installed")
    server = RedisServer(tmp_path)
    yield server
    server.stop()


@pytest.fixture(scope="module")
def client(tiny):
    from tests.support.servers import serving

    with serving(tiny) as client:
        yield client
