"""Copying a detector, so that `fit` and `load` leave the original unchanged."""

import copy
from typing import Any, TypeVar

DetectorT = TypeVar("DetectorT")


def clone(detector: DetectorT, **attributes: Any) -> DetectorT:
    """Return a shallow copy of `detector` with `attributes` replaced, such as a fitted model."""
    cloned = copy.copy(detector)
    vars(cloned).update(attributes)
    return cloned
