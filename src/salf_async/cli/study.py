"""The command line of `salf study`."""

from salf_async.cli.common import delegate_to_api
from salf_async.cli.flags import DataArgument, DetectorArgument, JsonOption


@delegate_to_api()
def run_command(
    detector: DetectorArgument,
    data: DataArgument,
    as_json: JsonOption = False,
) -> None:
    """Retrain a detector with noisy labels and with fewer dimensions.

    Choose the levels with --set study.noise=0,0.1, study.dimensions=10,50 and study.seeds=3.
    """
