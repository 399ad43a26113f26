"""The life cycle of a detector in a run: resolve, fit, save and load."""

from salf_async.detectors.targets.fitting import check_trainable, fit_target, prepare_target
from salf_async.detectors.targets.resolution import DetectorSpec, resolve_target
from salf_async.detectors.targets.serialization import save_target
from salf_async.detectors.targets.target import Target

__all__ = [
    "DetectorSpec",
    "Target",
    "check_trainable",
    "fit_target",
    "prepare_target",
    "resolve_target",
    "save_target",
]
