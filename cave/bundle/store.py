"""Find a bundle's folder."""

import os
from pathlib import Path

from cave.bundle.manifest import MANIFEST
from cave.errors import UPGRADE, BundleError, quoted

BUILT_IN = "pascal12"
_PACKAGE = Path(__file__).resolve().parent.parent
# A wheel holds the built-in store inside the package, and a checkout beside it.
SHIPPED = (_PACKAGE / "model_store", _PACKAGE.parent / "model_store")


def locate(model: str | os.PathLike[str] | None) -> Path:
    """Return the folder for a path or a name in the model store. None is the built-in model."""
    stores = list(SHIPPED)
    if model is None:
        model = BUILT_IN
    elif ((folder := Path(model).expanduser()) / MANIFEST).is_file():
        return folder
    else:
        stores.insert(0, Path(os.environ.get("CAVE_MODEL_STORE", "model_store")))
    known = {
        path.parent.name: path.parent
        for store in reversed(stores)
        for path in store.glob(f"[!.]*/{MANIFEST}")
    }
    if str(model) not in known:
        raise BundleError(
            f"there is no model {quoted(model, 200)}: give a folder that holds {MANIFEST}, "
            f"or one of: {', '.join(sorted(known))}. {UPGRADE}"
        )
    return known[str(model)]
