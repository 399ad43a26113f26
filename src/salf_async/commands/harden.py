"""`salf harden`: train adversarially, and compare the original and the hardened detector."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from salf_async.commands.launch import define_command
from salf_async.commands.options import RunOptions, ensure_list
from salf_async.commands.output_directory import OutputDirectory
from salf_async.data import DataSource
from salf_async.detectors.targets import DetectorSpec, resolve_target
from salf_async.errors import InputError
from salf_async.evaluation import evaluation_set, imported_examples, probe_factory
from salf_async.evaluation.audit import select_audit_items
from salf_async.evaluation.probe_factory import ProbeSpec
from salf_async.hardening.base_detector import (
    check_training_coverage,
    has_llm_judge,
    resolve_base_target,
)
from salf_async.hardening.final_evaluation import FinalEvaluation
from salf_async.hardening.llm_defaults import apply_llm_defaults
from salf_async.hardening.options import HardenOptions as HardenOptions  # looked up here by name
from salf_async.hardening.probe_selection import select_probes
from salf_async.hardening.retraining import AdversarialTrainer
from salf_async.hardening.synthetic_items import AUGMENTED_FILE, partition_by_split
from salf_async.protocols import Demand
from salf_async.report.metrics.accessors import require_value
from salf_async.report.schema.comparisons import HardeningResult
from salf_async.report.schema.report import Report
from salf_async.runtime.plan import RunPlan
from salf_async.runtime.run import RunContext
from salf_async.storage.records import MAIN_EVALUATION_SET


def _build_result(_: None, report: Report) -> tuple[HardeningResult, dict[str, Any]]:
    metrics = require_value(report["cohorts"][MAIN_EVALUATION_SET]["hardening"])
    return metrics, {**metrics, **report}


@define_command(_build_result)
async def harden(
    run: RunContext,
    detector: DetectorSpec,
    data: DataSource,
    *,
    out: str | Path,
    probes: ProbeSpec | Sequence[ProbeSpec] = (),
    rewrites: str | Path | Sequence[str | Path] = (),
    test_rewrites: str | Path | Sequence[str | Path] = (),
    **options: Unpack[RunOptions],
) -> RunPlan[None]:
    """Retrain a detector on attacks and rewrites of the training split, and save the most robust.

    For `llm`, `debate` and `cascade` this is SALF's loop: `salf` attacks training items, the judge
    learns from its errors on the rewrites, and the result is validated and attacked adaptively.

    Args:
        detector: A detector's name, a saved detector's directory, or a Python object.
        data: The labelled dataset, with training, validation and test items.
        out: The directory to save the hardened detector in.
        probes: The probes to train against: names, or functions that rewrite one text.
        rewrites: Paths of rewrite files, or ids of runs, to train on.
        test_rewrites: Paths or run ids whose rewrites of test items are only scored.
        **options: The options that all commands share. `select` is "all", "random" or "active";
            without it, validation chooses between the first two.

    Returns:
        A result whose `value` compares the two detectors, under `clean`, `worst_case` and `probes`.
    """
    rewrites, test_rewrites = ensure_list(rewrites), ensure_list(test_rewrites)
    if run.settings.split == "valid":
        raise InputError(
            "--split is 'valid', but hardening selects its model on the validation split, so "
            "metrics on it would be optimistic. Leave out --split."
        )
    output_directory = OutputDirectory(run, out, [detector, data, *rewrites, *test_rewrites])
    original = resolve_target(detector, run)
    base = resolve_base_target(run, original, run.settings.get_options("harden", HardenOptions))
    if has_llm_judge(base):
        run = apply_llm_defaults(run)
    harden_options = run.settings.get_options("harden", HardenOptions)
    methods = select_probes(run, ensure_list(probes), original, base, has_rewrites=bool(rewrites))
    dataset = evaluation_set.read_dataset(run, data)
    check_training_coverage(run, original, detector, dataset)
    eval_set, sample_notes = select_audit_items(run, dataset, original, base)
    imports = partition_by_split(imported_examples.load_examples(run, rewrites, dataset), dataset)
    test_imports, import_notes = imported_examples.select_evaluable(
        imported_examples.load_examples(run, test_rewrites, dataset), eval_set.items
    )
    test_imports += imported_examples.restrict_all(imports.test, eval_set.items)
    trainer = AdversarialTrainer(run, harden_options, dataset, original, base, methods, imports)
    test_only = probe_factory.supply_padding(
        run, methods.test_only, trainer.train_items, eval_set.items
    )
    final_evaluation = FinalEvaluation(
        run, eval_set, base, replace(methods, test_only=test_only), test_imports
    )

    def estimate_at_limit(limit: int | None) -> list[Demand]:
        test_estimates = final_evaluation.estimate_usage(original, limit)
        return trainer.estimate_usage(original, limit) + test_estimates

    async def execute_hardening() -> None:
        for note in sample_notes + import_notes:
            run.add_note(note)
        fitted_original = await evaluation_set.prepare_target(run, original, dataset)
        selected = await trainer.train_detector(fitted_original)
        output_directory.save_on_success(selected.target, [run.directory / AUGMENTED_FILE])
        await final_evaluation.compare_detectors(fitted_original, selected, trainer.attacks)

    identity = {
        "data": dataset.identity,
        "planned": len(eval_set.items),
        "detector": original.identity,
        "student": base.identity,
        "probes": probe_factory.get_identity(methods.training),
        "other_probes": probe_factory.get_identity([*test_only, *methods.monitored]),
        "rewrites": imports.identity,
        "test_rewrites": [examples.identity for examples in test_imports],
        "harden": harden_options.model_dump(mode="json"),
    }
    return RunPlan(
        identity,
        execute_hardening,
        usage_estimates=estimate_at_limit(run.settings.limit),
        estimate_at_limit=estimate_at_limit,
        # A judge is also queried before the test, and `usage_estimates` counts all of its calls.
        counts={}
        if has_llm_judge(base)
        else {"queries": final_evaluation.count_max_queries(original)},
    )
