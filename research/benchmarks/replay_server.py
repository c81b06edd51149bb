"""`cave`, with each graph run once and its outputs replayed, as an infinitely fast GPU would."""

from typing import Any

import numpy as np

from cave import Model
from cave.graph.sessions import Session
from cave_service.cli import main

_run, _check, _outputs = Session.run, Model.self_check, dict[tuple[object, ...], Any]()


def _replay(session: Session, inputs: Any, fetch: Any = (), keep: Any = None) -> Any:
    shapes = tuple(value.shape for value in inputs.values() if isinstance(value, np.ndarray))
    if (key := (session, tuple(fetch), keep is None, shapes)) not in _outputs:
        _outputs[key] = _run(session, inputs, fetch, keep)
    return _outputs[key]


def _check_and_replay(model: Model) -> Any:
    """From the first request on, so every request must send the same photo."""
    errors = _check(model)
    Session.run = _replay  # type: ignore[assignment, method-assign]
    return errors


if __name__ == "__main__":
    Model.self_check = _check_and_replay  # type: ignore[assignment, method-assign]
    main()
