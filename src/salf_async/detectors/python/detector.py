"""`python:module:object`, or an object passed from Python: a function, a model or a pipeline."""

import importlib
import sys
from functools import reduce
from pathlib import Path
from typing import Any

from salf_async.detectors.file_hints import suggest_detector_spec
from salf_async.detectors.python.callable_detector import CallableDetector, PythonOptions
from salf_async.detectors.python.estimator import EstimatorDetector, find_unsavable_part, is_fitted
from salf_async.errors import InputError
from salf_async.protocols import Context
from salf_async.runtime.user_code import wrap_user_errors


class PythonDetectorFactory:
    """Constructs the detector for `module_object`: an object, or a `module:object` string.

    An estimator that can be cloned, fitted and saved gives an `EstimatorDetector`. Any other object
    gives a `CallableDetector`.

    Raises:
        InputError: If the object cannot be imported, is a class, or is an unfitted estimator that
            cannot be saved.
    """

    Options = PythonOptions

    def __new__(cls, context: Context, options: PythonOptions, module_object: Any) -> Any:
        model = _import_object(module_object) if isinstance(module_object, str) else module_object
        if isinstance(model, type):
            raise InputError(f"{model.__name__} is a class. Pass an instance of it.")
        if hasattr(model, "__sklearn_tags__"):
            if not (unsavable_part := find_unsavable_part(model)):
                return EstimatorDetector(context, options, model)
            if not is_fitted(model):
                raise InputError(
                    "This pipeline is not fitted, and salf cannot train it because "
                    f"{unsavable_part} cannot be saved without pickle. Fit it yourself first."
                )
        # Arbitrary code can read a file or call a service, which its fingerprint does not cover.
        if not options.version:
            context.mark_unfingerprinted("the Python detector")
        return CallableDetector(context, options, model)

    @staticmethod
    def create_unloaded(context: Context, options: PythonOptions) -> "EstimatorDetector":
        """Return an estimator detector without a model, on which to call `load`."""
        return EstimatorDetector(context, options, None)


def _import_object(source: str) -> Any:
    location, _, name = source.rpartition(":")
    if (file := Path(location or name)).suffix not in ("", ".py") and file.is_file():
        raise InputError(f"{file} is not a Python module. {suggest_detector_spec(file)}")
    if not location or not name:
        raise InputError(f"python:{source} names no object. Write python:module:object.")
    directory, module_name = Path.cwd(), location
    if location.endswith(".py"):
        directory, module_name = Path(location).resolve().parent, Path(location).stem
    # The directory is first only during this import, so that its files cannot shadow a library.
    sys.path.insert(0, str(directory))
    try:
        importlib.invalidate_caches()
        with wrap_user_errors(f"Loading {source}"):
            module = importlib.import_module(module_name)
            loaded_path = getattr(module, "__file__", None)
            expected_path = directory / f"{module_name}.py"
            if expected_path.is_file() and not (
                loaded_path and expected_path.samefile(loaded_path)
            ):
                raise InputError(
                    f"Another module named '{module_name}' is in use. Rename {expected_path}."
                )
            return reduce(getattr, name.split("."), module)
    finally:
        sys.path.remove(str(directory))
        if str(directory) not in sys.path:
            sys.path.append(str(directory))
