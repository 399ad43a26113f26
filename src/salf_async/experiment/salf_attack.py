"""SALF's trials in a grid: the attack, its re-query control, and the polished sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from salf_async.data import sample_items
from salf_async.detectors.targets import Target
from salf_async.evaluation.probe_factory import ProbeMethod
from salf_async.evaluation.trial import Trial
from salf_async.experiment.names import POLISH_PROBE_NAME
from salf_async.hashing import compute_stable_hash
from salf_async.items import Item
from salf_async.llm.usage_estimates import scale_usage
from salf_async.probes.salf.probe import (
    EXPECTED_FLAGGED_RATE,
    IterativeRewriteProbe,
    SingleRoundProbe,
)
from salf_async.probes.salf.trace import SALF_PROBE_NAME
from salf_async.protocols import Demand
from salf_async.runtime.run import RunContext
from salf_async.settings import Options


@dataclass(frozen=True)
class SalfAttack:
    """One variant of SALF's loop, with its trials and its estimates.

    Attributes:
        run: The run context.
        probe: The variant.
        name: The name of its trial.
        polish_rate: The fraction of items, from 0 to 1, that a separate trial rewrites once
            whatever their verdict.
    """

    run: RunContext
    probe: IterativeRewriteProbe
    name: str = SALF_PROBE_NAME
    polish_rate: float = 0

    async def build_trials(self, target: Target, items: Sequence[Item]) -> list[Trial]:
        """Return the trial against `target`, then any control trial, then any polish trial."""
        trial, *controls = await _build_probe_trials(self.name, self.probe, target)
        trials = [trial]
        for control in controls:
            trials.append(_restrict_trial(control, self._sample_control_items(items), items))
        if polished_items := self._sample_polished_items(items):
            polish_probe = SingleRoundProbe(self.run)
            (polish,) = await _build_probe_trials(POLISH_PROBE_NAME, polish_probe, target)
            trials.append(_restrict_trial(polish, polished_items, items))
        return trials

    def estimate_usage(self, target: Target, items: Sequence[Item]) -> list[Demand]:
        """Estimate the generator's calls, and those of `target` on `items` under every trial."""
        probe = self.probe
        control_items = probe.select_eligible_items(self._sample_control_items(items))
        polish_usage = _estimate_loop_usage(
            SingleRoundProbe(self.run), target, self._sample_polished_items(items)
        )
        return [
            *target.demand(items),
            *_estimate_loop_usage(probe, target, probe.select_eligible_items(items)),
            *probe.estimate_control_usage(target.demand(control_items)),
            # For a flagged item, the attack's first round has made the same calls.
            *scale_usage(polish_usage, 1, 1 - EXPECTED_FLAGGED_RATE),
        ]

    def estimate_queries(self, target: Target, items: Sequence[Item]) -> int:
        """Return the maximum number of texts that `target` scores for `items`."""
        eligible_items = self.probe.select_eligible_items(items)
        attack_queries = self.probe.count_max_queries(target.detector, eligible_items)
        polish_queries = SingleRoundProbe(self.run).count_max_queries(
            target.detector, self._sample_polished_items(items)
        )
        return len(items) + len(eligible_items) + attack_queries + polish_queries

    def estimate_scoring_usage(self, scorer: Target, items: Sequence[Item]) -> list[Demand]:
        """Estimate the calls of `scorer`, which is not attacked, on `items` and their rewrites."""
        eligible_items = self.probe.select_eligible_items(items)
        return [
            *scorer.demand(items),
            *scale_usage(scorer.demand(eligible_items), 1, self.probe.expected_rewrite_rate),
            *scale_usage(scorer.demand(self._sample_polished_items(items)), 1, 0.85),
        ]

    def _sample_control_items(self, items: Sequence[Item]) -> list[Item]:
        # Each attempt costs a full verdict, and a sample is enough to measure the noise.
        return sample_items(items, self.run.settings.salf.control, self.run.seed)

    def _sample_polished_items(self, items: Sequence[Item]) -> list[Item]:
        hash_limit = self.polish_rate * 2**64
        return [
            item
            for item in items
            if compute_stable_hash(self.run.seed, POLISH_PROBE_NAME, item.stable_id) < hash_limit
        ]


def _estimate_loop_usage(
    probe: IterativeRewriteProbe, target: Target, items: Sequence[Item]
) -> list[Demand]:
    query_count = probe.max_rounds * probe.count_queries_per_round(target.detector)
    target_usage = scale_usage(target.demand(items), query_count, probe.expected_round_fraction)
    return probe.demand(items) + target_usage


async def _build_probe_trials(
    name: str, probe: IterativeRewriteProbe, target: Target
) -> list[Trial]:
    trials, _ = await ProbeMethod(name, Options(), probe).build_trials(target, [])
    return trials


def _restrict_trial(trial: Trial, subset: Sequence[Item], items: Sequence[Item]) -> Trial:
    if len(subset) == len(items):
        return trial
    return replace(trial, plan=trial.plan | {"ids": [item.id for item in subset]})
