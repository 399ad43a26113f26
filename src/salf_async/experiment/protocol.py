"""The interface of an experiment protocol: how the test items are attacked, and what is learned."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Protocol, cast

from salf_async.detectors.debate.detector import DebateDetector
from salf_async.detectors.judge.playbooks import Playbook
from salf_async.detectors.targets import Target
from salf_async.evaluation.grid import Grid
from salf_async.evaluation.trial import Trial
from salf_async.experiment.names import CONTROL_DEBATE_NAME, HARDENED_DEBATE_NAME
from salf_async.experiment.salf_attack import SalfAttack
from salf_async.items import Item
from salf_async.protocols import Demand, Detector


class AttackResult(NamedTuple):
    """The completed attack on the test items.

    Attributes:
        items: The attacked items. With `salf.precision`, they are a prefix of the test items.
        grid: The grid that holds the outcomes and scores.
        trial: SALF's trial in `grid`.
    """

    items: Sequence[Item]
    grid: Grid
    trial: Trial


class HardenedTargets(NamedTuple):
    """The hardened debate, and a control that gets as many attempts but uninformative lessons."""

    hardened: Target
    control: Target


@dataclass(frozen=True)
class HardenedEvaluation:
    """What to evaluate once the debate has been hardened.

    Attributes:
        targets: The detectors to evaluate.
        items: The items whose existing rewrites they score.
        adaptive_trials: Additional attacks on the hardened debate, with their controls.
        scores_clean_items: Whether they also score the originals.
    """

    targets: HardenedTargets
    items: Sequence[Item]
    adaptive_trials: Sequence[Trial] = ()
    scores_clean_items: bool = True


RunAttack = Callable[[], Awaitable[AttackResult]]


class ExperimentProtocol(Protocol):
    """A value of the setting `salf.protocol`."""

    @property
    def attack(self) -> SalfAttack:
        """The attack on the test items."""

    @property
    def report_layout(self) -> Literal["paper"] | None:
        """The `layout` of the plan record, or None for the default."""

    def estimate_hardening_usage(
        self, target: Target, test_items: Sequence[Item], limit: int | None
    ) -> list[Demand]:
        """Estimate the calls that hardening and its evaluation add to those of `attack`.

        Args:
            target: The attacked detector.
            test_items: The items to attack.
            limit: The value of `--limit` for which the estimate is made.
        """

    async def attack_and_harden(
        self, target: Target, test_items: Sequence[Item], run_attack: RunAttack
    ) -> HardenedEvaluation | None:
        """Attack the test items, and harden `target` before, during or after that.

        Args:
            target: The attacked detector, ready to score.
            test_items: All planned test items.
            run_attack: Runs `attack` on them. It must be awaited exactly once.

        Returns:
            What to evaluate next, or None if there is no hardened detector.
        """


def get_debate(target: Target) -> DebateDetector:
    """Return the detector of `target`, whose name must be `DEBATE_NAME`."""
    return cast(DebateDetector, target.detector)


def apply_playbook(target: Target, playbook: Playbook) -> Target:
    """Return a copy of `target`, which must be `llm` or `debate`, that reads `playbook`."""
    detector = get_debate(target).with_playbook(playbook)
    return replace(target, detector=detector, fingerprint=detector.fingerprint)


def build_hardened_targets(
    target: Target, hardened: Detector, control: Detector
) -> HardenedTargets:
    """Return copies of `target` with the detectors `hardened` and `control`, and their names."""
    return HardenedTargets(
        replace(target, name=HARDENED_DEBATE_NAME, detector=hardened),
        replace(target, name=CONTROL_DEBATE_NAME, detector=control),
    )
