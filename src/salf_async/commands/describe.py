"""`salf data`: profile a dataset without starting a run."""

from typing import Unpack

from salf_async.commands.options import RunOptions, build_settings
from salf_async.data import DataSource, load_dataset
from salf_async.data.profile import profile_dataset
from salf_async.data.profile_schema import DatasetProfile
from salf_async.text.tokens import split_words


def describe(data: DataSource, **options: Unpack[RunOptions]) -> DatasetProfile:
    """Return the profile of `data` that `salf data --json` prints.

    Raises:
        InputError: `data` cannot be read with `options`.
    """
    return profile_dataset(load_dataset(data, build_settings(options)), split_words)
