"""Open what `evaluate --method` names."""

from pathlib import Path

from cave import Model, OptionError
from cave.bundle.reading import Bundle
from cave_research.folders import RIVAL_FACTS
from cave_research.plugins import load_plugin
from cave_research.posthoc.method import load_discovery
from cave_research.posthoc.storage import FACTS
from cave_research.rivals.method import load_rival
from cave_training.methods.protocol import OtherMethod


def load_method(method: str, bundle: Bundle, work: Path | None) -> OtherMethod:
    folder = Path(method)
    if (folder / RIVAL_FACTS).exists():
        return load_rival(folder, bundle, work)
    if ":" in folder.name and not folder.exists():
        return load_plugin(method, Model(bundle))
    inner = sorted([*folder.glob(f"*/{RIVAL_FACTS}"), *folder.glob(f"*/{FACTS}")])
    if inner and not (folder / FACTS).exists():
        raise OptionError(f"--method takes one method's folder, such as {inner[0].parent}")
    return load_discovery(folder, Model(bundle), work)
