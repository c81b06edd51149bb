"""Frozen backbone weights, which a bundle may name on the Hugging Face hub instead of holding."""

import errno
import hashlib
from pathlib import Path
from urllib.request import getproxies

from pydantic import BaseModel, ConfigDict

from cave.errors import BundleError

# The commits that we have tested. Any other repository's is recorded when a model is trained.
REVISIONS = {
    "facebook/dinov2-small": "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "facebook/dinov2-base": "f9e44c814b77203eaa57a6bdbbd535f21ede1415",
    "facebook/dinov2-with-registers-small": "0d9846e56b43a21fa46d7f3f5070f0506a5795a9",
    "facebook/sam-vit-base": "70c1a07f894ebb5b307fd9eaaee97b9dfc16068f",
    "timm/resnet18.a1_in1k": "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    "timm/resnet50.a1_in1k": "767268603ca0cb0bfe326fa87277f19c419566ef",
    "timm/resnet50.tv_in1k": "78f3ecfdb38e06d9b8397f662e7ab8fee96026fa",
}
_UNWRITABLE = errno.EACCES, errno.EROFS, errno.ENOSPC, errno.EDQUOT, errno.ENOTDIR


class HubWeights(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    repository: str
    file: str
    sha256: str
    prefix: str  # goes before each of the file's keys to give its name in the graph
    revision: str | None = None

    def fetch(self) -> Path:
        """Return the file's path, downloading it unless it is cached, and check its hash."""
        path = download(self.repository, self.file, self.revision)
        if sha256(path) != self.sha256:
            raise BundleError(
                f"the backbone {self.repository} is not the one that this model was trained on: "
                f"delete {path.resolve()} to download it again, or use a copy made by `cave pack`"
            )
        return path


def download(repository: str, file: str, revision: str | None = None) -> Path:
    import huggingface_hub as hub  # slow to import, and a packed bundle needs none

    revision = revision or REVISIONS.get(repository)
    try:
        # Unlike a download that is told to stay local, this sends nothing.
        cached = hub.try_to_load_from_cache(repository, file, revision=revision)
        return Path(
            cached
            if isinstance(cached, str)
            else hub.hf_hub_download(repository, file, revision=revision)
        )
    except Exception as error:  # the hub's client lets its transport's errors through
        raise BundleError(
            f"cannot download the backbone {repository} from huggingface.co "
            f"({type(error).__name__}): {remedy_for(error)}, or use a copy made by "
            "`cave pack` on a machine that can reach it"
        ) from error


def remedy_for(error: BaseException) -> str:
    """Say what to do about a failed download from the hub."""
    from huggingface_hub import constants

    if constants.HF_HUB_OFFLINE:
        return "it is not in the cache and offline mode is on, so unset HF_HUB_OFFLINE"
    if isinstance(error, OSError) and error.errno in _UNWRITABLE:
        return (
            f"the cache {constants.HF_HUB_CACHE} cannot be written ({error.strerror}), "
            "so set HF_HOME to a folder that can"
        )
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status == 429:
        return "it is limiting this address's requests, so wait, or set HF_TOKEN"
    if type(error).__name__ == "GatedRepoError" or status == 403:
        return "accept the repository's terms on its page, and set HF_TOKEN"
    if status in (401, 404):
        return "check the name, and set HF_TOKEN if the repository is private"
    if error.__cause__:
        return remedy_for(error.__cause__)
    proxies = sorted(f"{kind.upper()}_PROXY" for kind in getproxies().keys() & {"all", "https"})
    return (
        f"check the proxy in {' and '.join(proxies)}"
        if proxies
        else "check the name and the network"
    )


def sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
