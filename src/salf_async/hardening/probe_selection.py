"""The role of each probe in hardening: trained on, monitored, or only tested."""

from collections.abc import Sequence
from dataclasses import dataclass

from salf_async.detectors.targets import Target
from salf_async.evaluation import probe_factory
from salf_async.evaluation.probe_factory import ProbeMethod, ProbeSpec
from salf_async.hardening.base_detector import has_llm_judge, is_expensive
from salf_async.probes.injection.probe import INJECTION
from salf_async.probes.padding.search import PADDING
from salf_async.probes.salf.trace import SALF_PROBE_NAME
from salf_async.runtime.run import RunContext

# The other perturbations stay out of training, to show whether hardening transfers or harms.
_DEFAULT_PERTURBATIONS = (
    *("typos", "lookalikes"),
    *("add-dateline", "remove-dateline", "add-boilerplate"),
)
# They leak the label: padding changes one class, and an injected instruction names the other class.
_TEST_ONLY_PROBES = (PADDING, INJECTION)


@dataclass(frozen=True)
class HardeningProbes:
    """The probes of one hardening run. All of them are applied to the test items.

    Attributes:
        training: Their rewrites are trained on, and candidates are ranked by their worst case.
        test_only: They affect neither training nor model selection.
        monitored: They are not trained on, and a candidate may lose little under them.
    """

    training: Sequence[ProbeMethod]
    test_only: Sequence[ProbeMethod]
    monitored: Sequence[ProbeMethod]

    @property
    def adaptive(self) -> list[ProbeMethod]:
        """The training probes that query their target, so they are rerun on each candidate."""
        return [method for method in self.training if not method.is_target_independent]

    @property
    def target_independent(self) -> list[ProbeMethod]:
        """The training probes whose rewrites are the same for every candidate."""
        return [method for method in self.training if method.is_target_independent]

    @property
    def tested(self) -> list[ProbeMethod]:
        """All probes, in the order of the report."""
        return [*self.training, *self.test_only, *self.monitored]


def select_probes(
    run: RunContext,
    specs: Sequence[ProbeSpec],
    original: Target,
    base: Target,
    *,
    has_rewrites: bool,
) -> HardeningProbes:
    """Construct the probes of a hardening run.

    Args:
        run: The run.
        specs: The probes that the user named.
        original: The user's detector.
        base: The detector to train.
        has_rewrites: Whether the user passed rewrites to train on, which replace the defaults.

    Returns:
        The probes by role. `padding` still needs its corpus.
    """
    training_specs = [spec for spec in specs if spec not in _TEST_ONLY_PROBES]
    if not (training_specs or has_rewrites):
        training_specs = list(_get_default_training_probes(base))
    training = probe_factory.build_methods(run, training_specs)
    test_names = [name for name in _TEST_ONLY_PROBES if name in specs]
    for name in test_names:
        run.add_note(
            f"Hardening does not train against {name}. It only tests both detectors with it."
        )
    if not (specs or has_rewrites):
        test_names = [*probe_factory.SEARCH_PROBES] if has_llm_judge(base) else [PADDING]
        test_names += [INJECTION] if original.calls_llm or base.calls_llm else []
    test_only = probe_factory.build_methods(run, test_names)
    training_names = {method.name for method in training}
    monitored_names = () if has_llm_judge(base) else probe_factory.PERTURBATION_PROBES
    monitored = probe_factory.build_methods(
        run, [name for name in monitored_names if name not in training_names]
    )
    return HardeningProbes(training, test_only, monitored)


def _get_default_training_probes(base: Target) -> Sequence[str]:
    if has_llm_judge(base):
        return [SALF_PROBE_NAME]
    # A large network would spend most of the run on the perturbed copies of every item.
    return ["aimed"] if is_expensive(base) else ["aimed", *_DEFAULT_PERTURBATIONS]
