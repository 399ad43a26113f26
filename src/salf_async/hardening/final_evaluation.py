"""The comparison of the original and the hardened detector on test items."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from salf_async.data import sample_items
from salf_async.detectors.targets import Target
from salf_async.evaluation import audit, imported_examples, probe_factory
from salf_async.evaluation.evaluation_set import EvaluationSet
from salf_async.evaluation.grid import run_evaluation
from salf_async.evaluation.imported_examples import ImportedExamples
from salf_async.evaluation.trial import Trial
from salf_async.hardening.attack_suite import AttackSuite
from salf_async.hardening.candidates import Candidate
from salf_async.hardening.probe_selection import HardeningProbes
from salf_async.hardening.synthetic_items import get_probe_name
from salf_async.llm.usage_estimates import scale_usage
from salf_async.probes.query_budget import get_query_budget
from salf_async.protocols import Demand
from salf_async.runtime.run import RunContext


@dataclass(frozen=True)
class FinalEvaluation:
    """The test of a hardening run, in which both detectors face the same query budget.

    Attributes:
        run: The run.
        eval_set: The test items.
        base: The unfitted detector that the candidates are trained from.
        probes: The probes, with `padding` supplied with its corpus.
        imports: The imported rewrites of the test items.
    """

    run: RunContext
    eval_set: EvaluationSet
    base: Target
    probes: HardeningProbes
    imports: Sequence[ImportedExamples]

    def estimate_usage(self, original: Target, limit: int | None) -> list[Demand]:
        """Return the most LLM calls of `compare_detectors` on a sample of `limit` test items."""
        items = sample_items(self.eval_set.items, limit, self.run.seed)
        probes = self._equalize_query_budgets(original)
        assignments = [(original, probes.tested), (self.base, probes.tested)]
        estimates = audit.estimate_evaluation_usage(items, assignments, self.imports)
        # The hardened detector also scores what each adaptive attack found against the original.
        adaptive_count = len(probes.adaptive) + len(probes.test_only)
        return estimates + scale_usage(self.base.demand(items), adaptive_count)

    def count_max_queries(self, original: Target) -> int:
        """Return the most texts that `original` scores in `compare_detectors`."""
        assignments = [(original, self._equalize_query_budgets(original).tested)]
        return audit.count_max_queries(self.eval_set.items, assignments, self.imports)

    async def compare_detectors(
        self, original: Target, selected: Candidate, attacks: AttackSuite
    ) -> None:
        """Evaluate both detectors, and write the main evaluation set to the results.

        Args:
            original: The user's detector, ready to score.
            selected: The candidate that validation selected.
            attacks: The attacks of the training phase, whose searches are reused.
        """
        hardened = replace(selected.target, name=f"{self.base.name}+hardened")
        probes = self._equalize_query_budgets(original, hardened)
        trials = []
        for method in probes.tested:
            trials += await attacks.get_trials(method, original, "before hardening")
        trained_names = set(map(get_probe_name, selected.added_items))
        trials = [
            replace(trial, plan=trial.plan | {"trained_on": trial.name in trained_names})
            for trial in imported_examples.merge_trials(trials, self.imports)
        ]
        # An attack on the original says little about the weaknesses of the hardened detector.
        for method in (*probes.adaptive, *probes.test_only):
            for trial in await attacks.get_trials(method, hardened, "after hardening"):
                trials.append(_mark_as_adaptive(trial, hardened))
        await run_evaluation(
            self.run,
            self.eval_set,
            [original, hardened],
            trials,
            hardened=(original.name, hardened.name),
            not_tried=probe_factory.list_untested_attacks(probes.tested, [original, hardened]),
        )

    def _equalize_query_budgets(self, *targets: Target) -> HardeningProbes:
        """Return the probes with the smallest default query budget of `base` and `targets`."""
        budgets = {
            get_query_budget(target.detector, self.run.settings) for target in (self.base, *targets)
        }
        if len(budgets) == 1:
            return self.probes
        roles = (self.probes.training, self.probes.test_only, self.probes.monitored)
        return HardeningProbes(
            *(
                [method.with_query_budget(self.run, min(budgets)) for method in methods]
                for methods in roles
            )
        )


def _mark_as_adaptive(trial: Trial, hardened: Target) -> Trial:
    plan = trial.plan | {"name": f"{trial.name}-fresh", "detectors": [hardened.name]}
    plan |= {"trained_on": False, "afresh": trial.name}
    if "control_of" in plan:
        plan["control_of"] += "-fresh"
    return replace(trial, plan=plan)
