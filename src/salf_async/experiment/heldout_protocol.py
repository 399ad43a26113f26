"""The held-out protocol: learn a playbook on training items, validate it, then test it."""

from collections.abc import Sequence
from dataclasses import replace

from salf_async.detectors.targets import Target
from salf_async.errors import RetryLaterError
from salf_async.evaluation.trial import Trial
from salf_async.experiment.names import ADAPTIVE_PROBE_NAME
from salf_async.experiment.playbook_learning import LearningPool, PlaybookLearner
from salf_async.experiment.protocol import HardenedEvaluation, HardenedTargets, RunAttack
from salf_async.experiment.salf_attack import SalfAttack
from salf_async.items import Item
from salf_async.probes.salf.probe import SalfProbe, SingleRoundProbe
from salf_async.probes.salf.trace import SALF_PROBE_NAME
from salf_async.protocols import Demand
from salf_async.runtime.run import RunContext
from salf_async.runtime.scheduler import gather_all


class HeldOutProtocol:
    """An `ExperimentProtocol` in which no test item and no test label informs the detector.

    Args:
        run: The run context.
        pool: The items to learn a playbook from, or None if the target is not hardened.
        rewrites_all_items: Whether every item is rewritten exactly once, whatever its verdict.
    """

    report_layout = None

    def __init__(
        self, run: RunContext, pool: LearningPool | None, *, rewrites_all_items: bool = False
    ) -> None:
        self._run, self._pool = run, pool
        self.attack = (
            SalfAttack(run, SingleRoundProbe(run))
            if rewrites_all_items
            else SalfAttack(run, SalfProbe(run), polish_rate=run.settings.salf.polish)
        )
        self._adaptive_attack = (
            SalfAttack(run, SalfProbe(run), ADAPTIVE_PROBE_NAME)
            if run.settings.salf.adaptive
            else None
        )

    def estimate_hardening_usage(
        self, target: Target, test_items: Sequence[Item], limit: int | None
    ) -> list[Demand]:
        if not (learner := self._build_learner(target, limit)):
            return []
        return learner.estimate_usage(test_items, self.attack, self._adaptive_attack)

    async def attack_and_harden(
        self, target: Target, test_items: Sequence[Item], run_attack: RunAttack
    ) -> HardenedEvaluation | None:
        learner = self._build_learner(target, self._run.settings.limit)
        # The test items are attacked against the plain debate, so they do not wait for learning.
        targets, result = await gather_all(self._learn_playbook(learner), run_attack())
        if not targets:
            return None
        adaptive_trials = await self._build_adaptive_trials(targets.hardened, test_items)
        return HardenedEvaluation(targets, result.items, adaptive_trials)

    def _build_learner(self, target: Target, limit: int | None) -> PlaybookLearner | None:
        if not self._pool:
            return None
        return PlaybookLearner(self._run, target, *self._pool.sample_sets(limit))

    async def _learn_playbook(self, learner: PlaybookLearner | None) -> HardenedTargets | None:
        """Cancel the concurrent attack too if learning fails permanently."""
        try:
            return await learner.learn_playbook() if learner else None
        except RetryLaterError:
            raise  # the test items can be finished in the meantime
        except Exception as error:
            raise self._run.cancellation.cancel(error) from None

    async def _build_adaptive_trials(self, hardened: Target, items: Sequence[Item]) -> list[Trial]:
        if not self._adaptive_attack:
            return []
        trial, control = await self._adaptive_attack.build_trials(hardened, items)
        plan = trial.plan | {"afresh": SALF_PROBE_NAME, "detectors": [hardened.name]}
        return [replace(trial, plan=plan), control]
