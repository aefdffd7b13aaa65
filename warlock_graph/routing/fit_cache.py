"""Fits kept on disk, as plain arrays.

`Embeddings` has no common way to say which model it is, and its settings may hold a key. So each file also holds the
vectors of a few examples, and is used only if the encoder at hand gives the same ones.
"""

import hashlib
import json
import logging
import tempfile
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from warlock_graph.routing.fitting import Fit, Floats, Model

logger = logging.getLogger("warlock_graph")

VERSION = 1  # raise it with any change to the format or to how a fit is made
SAME_VECTOR = 0.02  # hosted encoders answer slightly differently each time


class FitCache:
    """The fits in `folder` for one set of examples and settings, one file per encoder."""

    def __init__(self, folder: Path, key: object, probe: Floats) -> None:
        self._folder = folder
        self._prefix = "fit-" + _digest(json.dumps([VERSION, key]).encode())
        self._probe = probe

    def load(self) -> Fit | None:
        """The saved fit, if there is a sound one for this encoder."""
        for path in sorted(self._folder.glob(f"{self._prefix}-*.npz")):
            try:
                if found := self._read(path):
                    return found
            except Exception as error:  # zipfile and numpy raise many kinds for a damaged file
                logger.warning("Ignoring the unreadable cached fit %s (%s).", path, type(error).__name__)
        return None

    def save(self, fit: Fit) -> None:
        """Write the fit whole or not at all. A failure costs only a refit in the next process."""
        name = f"{self._prefix}-{_digest(self._probe.tobytes())}.npz"
        bars = np.array([fit.intents, fit.min_similarity, fit.min_confidence])
        arrays: dict[str, Any] = {name: array for name, array in vars(fit.model).items() if not name.startswith("_")}
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=self._folder) as scratch:
                draft = Path(scratch, name)
                np.savez(draft, probe=self._probe, bars=bars, **arrays)
                draft.replace(self._folder / name)
        except OSError as error:
            logger.warning("Could not cache the semantic classifier's fit in %s: %s", self._folder, error)

    def _read(self, path: Path) -> Fit | None:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as saved:
            probe = saved["probe"]
            if probe.shape != self._probe.shape or np.linalg.norm(probe - self._probe, axis=1).max() > SAME_VECTOR:
                return None
            kind: Any = Model
            if "coefficients" in saved:  # Imported here because it loads scikit-learn, which the other need not.
                from warlock_graph.routing.kernel import KernelModel as kind
            model = kind(*(saved[field.name] for field in fields(kind)))
            intents, min_similarity, min_confidence = saved["bars"].tolist()
        # Arrays that do not fit together fail here, and not on every message.
        model.pick(self._probe, [""] * len(self._probe))
        return Fit(model, int(intents), min_similarity, min_confidence)


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:24]
