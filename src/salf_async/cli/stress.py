"""The command line of `salf stress`."""

from salf_async.cli.common import delegate_to_api
from salf_async.cli.flags import (
    AUDIT_FLAGS,
    FALSE_POSITIVE_RATE_FLAG,
    METRIC_FLAGS,
    DataArgument,
    DetectorArgument,
    JsonOption,
    ProbesOption,
    RewritesOption,
)


@delegate_to_api(*AUDIT_FLAGS, FALSE_POSITIVE_RATE_FLAG, *METRIC_FLAGS)
def run_command(
    detector: DetectorArgument,
    data: DataArgument,
    probes: ProbesOption = None,
    rewrites: RewritesOption = None,
    as_json: JsonOption = False,
) -> None:
    """Find where a detector breaks.

    With no --probe and no --rewrites it runs the aimed audit and padding, and the seven seeded
    probes too unless each query costs. A detector that calls an LLM is also tested for prompt
    injection. It takes at most 2,000 test items unless --limit says otherwise.
    """
