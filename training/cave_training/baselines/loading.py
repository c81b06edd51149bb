"""Open what `evaluate --method` names."""

from pathlib import Path

from cave import Model, OptionError
from cave.bundle.reading import Bundle
from cave.compat import predecessors
from cave.progress import say
from cave_training.baselines.posthoc.method import load_discovery
from cave_training.baselines.posthoc.storage import FACTS, read_discovery
from cave_training.baselines.rivals.method import load_rival, read_rival
from cave_training.folders import RIVAL_FACTS
from cave_training.methods.plugins import load_plugin
from cave_training.methods.protocol import OtherMethod


def load_method(method: str, bundle: Bundle, work: Path | None) -> tuple[Bundle, OtherMethod]:
    """With the bundle that it belongs to."""
    folder = Path(method)
    if (folder / RIVAL_FACTS).exists():
        bundle = _made_on(read_rival(folder)[0].model["version"], bundle, method)
        return bundle, load_rival(folder, bundle, work)
    if ":" in folder.name and not folder.exists():
        return bundle, load_plugin(method, Model(bundle))
    inner = sorted([*folder.glob(f"*/{RIVAL_FACTS}"), *folder.glob(f"*/{FACTS}")])
    if inner and not (folder / FACTS).exists():
        raise OptionError(f"--method takes one method's folder, such as {inner[0].parent}")
    bundle = _made_on(read_discovery(folder)[0].model["version"], bundle, method)
    return bundle, load_discovery(folder, Model(bundle), work)


def _made_on(version: str, bundle: Bundle, method: str) -> Bundle:
    """The name that a method was made under may since have passed to a newer built-in model."""
    if earlier := predecessors(bundle.manifest.version).get(version):
        say(f"{method} was made on {earlier.name}, so that is measured.")
        return Bundle(earlier)
    return bundle
