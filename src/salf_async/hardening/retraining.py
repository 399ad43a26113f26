"""Adversarial training: attack, retrain on both classes, and repeat while validation improves.

Test items are read only to exclude their duplicates.
"""

from collections.abc import Sequence
from dataclasses import replace

from salf_async.data import Dataset, exclude_duplicates, sample_items
from salf_async.detectors.certified.detector import build_certified_target
from salf_async.detectors.targets import Target, fit_target
from salf_async.evaluation import evaluation_set
from salf_async.evaluation.imported_examples import collect_derived_items
from salf_async.hardening import active_selection, label_leakage, synthetic_items
from salf_async.hardening.attack_suite import AttackSuite
from salf_async.hardening.base_detector import has_llm_judge, is_expensive
from salf_async.hardening.candidates import (
    Candidate,
    build_selection_table,
    check_clean_loss,
    check_losses,
    select_candidate,
)
from salf_async.hardening.options import HardenOptions
from salf_async.hardening.probe_selection import HardeningProbes
from salf_async.hardening.synthetic_items import ImportsBySplit, get_probe_name
from salf_async.hardening.validation import CandidateValidator, select_validation_items
from salf_async.items import Item, Label
from salf_async.protocols import Demand, Hardenable, SupportsWeightBreakdown
from salf_async.runtime.run import RunContext


class AdversarialTrainer:
    """Trains candidates on synthetic items, and selects one on validation items.

    Attributes:
        train_items: The labelled training items.
        attacks: The attacks, whose searches the final evaluation reuses.
    """

    def __init__(
        self,
        run: RunContext,
        options: HardenOptions,
        dataset: Dataset,
        original: Target,
        base: Target,
        probes: HardeningProbes,
        imports: ImportsBySplit,
    ) -> None:
        """Select and check the training and validation items. Nothing is trained yet.

        Args:
            run: The run.
            options: The settings under `[harden]`.
            dataset: The labelled data.
            original: The user's detector.
            base: The unfitted detector that each candidate is trained from.
            probes: The probes, by role.
            imports: The imported rewrites.

        Raises:
            InputError: If validation lacks a class, or active selection has too few items.
        """
        self._run, self._options, self._dataset = run, options, dataset
        self._base, self._probes, self._imports = base, probes, imports
        self.train_items, self._valid_items = evaluation_set.get_training_splits(dataset)
        parents = exclude_duplicates(
            self.train_items, dataset.get_split("test"), near_duplicates_too=True
        )
        self.attacks = AttackSuite(run, options, base, parents, probes)
        items = select_validation_items(run, dataset, original, options.valid_items)
        self._validator = CandidateValidator(run, base, items, self.attacks, imports.valid)
        if options.select == "active":  # raises before the run starts if there are too few items
            active_selection.assign_folds(self.train_items, options.active.folds, run.seed)
        # If attacking a candidate takes minutes or money, fewer candidates are tried.
        self._is_validation_expensive = has_llm_judge(base) or any(
            is_expensive(base) or method.calls_llm for method in probes.adaptive
        )
        is_certified = isinstance(base.detector, SupportsWeightBreakdown)
        tries_certified = self.attacks.has_edit_budget and not is_certified
        self._logit_bounds = sorted(set(options.sways)) if tries_certified else []
        self._pool: list[Item] = []  # every synthetic item that may be trained on
        self._tuning_rewrites: list[Item] = []
        self._candidates: list[Candidate] = []

    def estimate_usage(self, original: Target, limit: int | None) -> list[Demand]:
        """Return the most LLM calls of preparing `original` and of `train_detector` at `limit`."""
        base, probes, validator = self._base, self._probes, self._validator
        round_count = self._options.rounds if probes.adaptive else 1
        selection_items, tuning_items = validator.split_items(limit)
        # The baseline, each round, perhaps a second subset, the robust options, and each bound.
        audit_count = 1 + round_count + (not self._is_validation_expensive)
        audit_count += isinstance(base.detector, Hardenable) + len(self._logit_bounds)
        estimates = evaluation_set.estimate_training_usage(original, self._dataset, self._run)
        # An item's rewrite is about as long as the item, so a copy stands in for it.
        added_train = list(self._imports.train)
        added_valid = collect_derived_items(self._imports.valid)
        for method in probes.training:
            parents = self.attacks.sample_parents(method, limit)
            tuning_parents = tuning_items if method in validator.tuning_probes else []
            estimates += method.check_target(original, self.attacks.parents)
            estimates += method.check_target(base, self.attacks.parents)
            if method.is_target_independent:
                estimates += method.estimate_usage(parents + selection_items + tuning_parents)
            else:
                items = parents * round_count + selection_items * audit_count + tuning_parents
                estimates += method.estimate_usage(items)
                estimates += method.estimate_target_usage(base, items)
            added_train += [item.derive(item.text, method.name) for item in parents]
            added_valid += [item.derive(item.text, method.name) for item in tuning_parents]
        train, valid = self.train_items, self._valid_items
        if not has_llm_judge(base):  # its calls depend on the text alone, so candidates share them
            probe_count = len(probes.training) + len(probes.monitored)
            estimates += base.demand(train + added_train + added_valid)
            return estimates + base.demand(validator.items) * (1 + probe_count)
        if original.is_fitted and not original.train_text_keys:
            estimates += base.estimate_training_usage(train, valid)
        fit_usage = base.estimate_training_usage(
            train + added_train * round_count, valid + added_valid
        )
        scored_items = [*validator.items, *collect_derived_items(self._imports.valid)]
        scored_items += selection_items * len(probes.target_independent)
        if self._run.settings.false_alarms is not None or base.false_positive_rate is not None:
            scored_items += [item for item in valid if item.label == Label.REAL]
        return estimates + fit_usage * round_count + base.demand(scored_items) * audit_count

    async def train_detector(self, original: Target) -> Candidate:
        """Train the candidates, and write `augmented.csv` and the tables of the report.

        Args:
            original: The user's detector, ready to score.

        Returns:
            The selected candidate, which is the baseline if no retraining helped.
        """
        run = self._run
        baseline = await self._build_baseline(original)
        edited_items, rewritten_items = await self.attacks.generate_items(baseline.target, 1)
        self._add_to_pool(edited_items, self._imports.train + rewritten_items)
        self._tuning_rewrites = await self._select_tuning_rewrites(baseline.target)
        # Written before training too, so that the user has the file even if training fails.
        synthetic_items.write_augmented_file(run, [*self.train_items, *self._pool])

        for name, added_items in (await self._select_training_subsets()).items():
            await self._train_candidate(name, self._base, added_items, baseline)
        best = await self._run_later_rounds(baseline)
        # After the rounds, because the robust options can make each attack far slower.
        await self._try_robust_options(baseline)
        await self._try_certified_variants(best, baseline)

        selected = select_candidate(baseline, self._candidates)
        self._report_selection(selected, baseline)
        written_items = selected.added_items or self._pool
        table = synthetic_items.build_count_table(
            self._pool, written_items, self.attacks.failure_counts
        )
        run.results.add_table("added", table)
        synthetic_items.write_augmented_file(run, [*self.train_items, *written_items])
        return selected

    async def _build_baseline(self, original: Target) -> Candidate:
        name, target = "the original", original
        if is_replaced := self._base.name != original.name:
            self._run.add_note(
                f"{self._base.name} is trained in place of {original.name} (harden.fallback)."
            )
        if is_replaced or not original.train_text_keys:
            # A model that was fitted elsewhere may have seen the validation items.
            target = await fit_target(self._base, self.train_items, self._valid_items, self._run)
            name = f"{target.name} without rewrites"
        return Candidate(name, target, [], await self._validator.evaluate_with_probes(target))

    def _add_to_pool(
        self, edited_items: Sequence[Item], rewritten_items: Sequence[Item]
    ) -> list[Item]:
        """Add the items that leak neither their label nor a test item, and return those."""
        if not self._options.trust_rewrites:
            rewritten_items, warnings = label_leakage.remove_label_leakage(
                rewritten_items, self.train_items, self._run.seed
            )
            for warning in warnings:
                self._run.add_warning(warning, warning)
        items = [*rewritten_items, *edited_items]
        safe_items = synthetic_items.remove_test_leakage(items, self._dataset)
        if leaked_count := len(items) - len(safe_items):
            self._run.add_note(
                f"{leaked_count:,} rewrites are left out: they stem from copies of test items."
            )
        self._pool += safe_items
        return safe_items

    async def _select_tuning_rewrites(self, target: Target) -> list[Item]:
        """Return validation rewrites by the probes that are in the pool and leak no label."""
        rewrites = await self._validator.generate_tuning_rewrites(target)
        safe_probes = set(map(get_probe_name, self._pool))
        if not self._options.trust_rewrites:
            warnings = label_leakage.find_style_leakage(
                collect_derived_items(self._imports.valid), self._valid_items, self._run.seed
            )
            for probe, warning in warnings.items():
                self._run.add_warning(warning, warning)
                safe_probes.discard(probe)
        rewrites = [item for item in rewrites if get_probe_name(item) in safe_probes]
        return sample_items(rewrites, len(self._validator.items), self._run.seed)

    async def _select_training_subsets(self) -> dict[str, Sequence[Item]]:
        run, strategy, pool = self._run, self._options.select, list(self._pool)
        subsets: dict[str, Sequence[Item]] = {}
        if strategy in (None, "all"):
            subsets["all"] = pool
        if strategy == "random" or not (strategy or self._is_validation_expensive):
            # One item per parent, but at most half, so that it is always a proper subset.
            sample_size = min(len({item.root_id for item in pool}), (len(pool) + 1) // 2)
            subsets["random"] = sample_items(pool, sample_size, run.seed)
        if strategy == "active" and pool:
            subsets["active"] = await active_selection.select_synthetic_items(
                run, self._base, self.train_items, self._valid_items, pool, self._options.active
            )
            if not subsets["active"]:
                text = "Active selection kept no item: too few folds agreed. Try --select all."
                run.add_warning("no votes", text)
        return {name: items for name, items in subsets.items() if items}

    async def _run_later_rounds(self, baseline: Candidate) -> Candidate:
        """Attack and retrain the best candidate until it stops improving, and return the best."""
        best = select_candidate(baseline, self._candidates)
        if best is baseline or not self._probes.adaptive:
            return best
        for round_number in range(2, self._options.rounds + 1):
            generated = await self.attacks.generate_items(best.target, round_number)
            added_items = [*best.added_items, *self._add_to_pool(*generated)]
            name = f"{best.name.partition(', round')[0]}, round {round_number}"
            candidate = await self._train_candidate(name, self._base, added_items, baseline)
            if select_candidate(best, [candidate]) is best:
                break
            best = candidate
        return best

    async def _try_robust_options(self, baseline: Candidate) -> None:
        if not isinstance(self._base.detector, Hardenable):
            return
        detector = self._base.detector.hardened()
        old_options = self._base.options.model_dump()
        changes = ", ".join(
            f"{key}={str(value).lower()}"
            for key, value in detector.options.model_dump().items()
            if value != old_options[key]
        )
        if not changes:
            return
        robust_base = replace(self._base, detector=detector, options=detector.options)
        best = max(
            self._candidates, key=lambda candidate: candidate.worst_case_f1 or 0, default=None
        )
        if not (self._probes.adaptive and best):
            name = f"none, with {changes}"
            unaugmented = await self._train_candidate(name, robust_base, [], baseline)
            if unaugmented.validation.has_same_predictions(baseline.validation):
                return  # the options have no effect, as when they are for another language
        if best:
            name = f"{best.name}, with {changes}"
            await self._train_candidate(name, robust_base, best.added_items, baseline)

    async def _try_certified_variants(self, best: Candidate, baseline: Candidate) -> None:
        """Wrap a detector in bounded weights, from the most robust bound to the most accurate."""
        loss, _ = best.validation.clean.compute_loss(baseline.validation.clean)
        # The bounded weights need part of `clean_cost` themselves.
        inner = best if loss <= self._options.clean_cost / 4 else baseline
        for logit_bound in self._logit_bounds:
            self._run.print_message(
                f"Training bounded votes around {self._base.name} (sway {logit_bound:g})."
            )
            inner_target = replace(inner.target, name=self._base.name)
            target = build_certified_target(inner_target, logit_bound, self._run)
            target = await fit_target(target, self.train_items, self._valid_items, self._run)
            name = f"bounded, sway {logit_bound:g}"
            candidate = await self._add_candidate(name, target, inner.added_items, baseline)
            if self._is_validation_expensive and not candidate.rejection_reason:
                break

    async def _train_candidate(
        self, name: str, base: Target, added_items: Sequence[Item], baseline: Candidate
    ) -> Candidate:
        self._run.print_message(
            f"Training {self._base.name} with {len(added_items):,} items added ({name})."
        )
        valid = self._valid_items + (self._tuning_rewrites if added_items else [])
        target = await fit_target(base, [*self.train_items, *added_items], valid, self._run)
        return await self._add_candidate(name, target, added_items, baseline)

    async def _add_candidate(
        self, name: str, target: Target, added_items: Sequence[Item], baseline: Candidate
    ) -> Candidate:
        before, after = baseline.validation, await self._validator.evaluate_clean(target)
        is_rejected_early = self._is_validation_expensive and check_clean_loss(
            before.clean, after.clean, self._options
        )
        if not is_rejected_early:
            after = await self._validator.evaluate_with_probes(target)
        rejection_reason = check_losses(before, after, self._options)
        candidate = Candidate(name, target, added_items, after, rejection_reason)
        self._candidates.append(candidate)
        return candidate

    def _report_selection(self, selected: Candidate, baseline: Candidate) -> None:
        run = self._run
        table = build_selection_table([baseline, *self._candidates], selected, self._options)
        run.results.add_table("trade-off", table)
        if selected is baseline:
            run.add_warning(
                "kept", f"No retraining helped on validation data, so --out holds {selected.name}."
            )
        elif baseline.worst_case_f1 is None:
            run.add_warning(
                "unseen gain",
                "No validation item was rewritten, so validation only checked that little is lost.",
            )
        else:
            run.add_note(f"Validation chose the candidate '{selected.name}'.")
