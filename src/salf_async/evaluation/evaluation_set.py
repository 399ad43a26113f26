"""The first steps of a command: read the data, select the evaluation set, fit the detector."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from salf_async.data import (
    Dataset,
    DataSource,
    assign_duplicate_groups,
    exclude_duplicates,
    find_overlap,
    hash_text,
    load_datasets,
    sample_items,
)
from salf_async.detectors import targets as detector_targets
from salf_async.detectors.targets import Target, check_trainable
from salf_async.errors import InputError
from salf_async.items import Item, Label, Split
from salf_async.protocols import Demand
from salf_async.runtime.run import RunContext
from salf_async.storage import migrations
from salf_async.storage.records import MAIN_EVALUATION_SET, PlanRecord, ProbePlan
from salf_async.text.language import assign_language_prior


@dataclass(frozen=True)
class EvaluationSet:
    """The items on which metrics are computed.

    Attributes:
        items: The items.
        dataset_name: The name of their dataset.
        split: The name of their split, or "all".
        excluded_count: The number of the split's rows that were dropped as training data.
        training_items: The items against which train-test overlap is measured.
        excluded_ids: By detector name, the ids of the `items` that it was trained on.
    """

    items: list[Item]
    dataset_name: str
    split: str
    excluded_count: int
    training_items: Sequence[Item] = field(default=(), repr=False)
    excluded_ids: Mapping[str, list[str]] = field(default_factory=dict)

    def build_plan(
        self,
        thresholds: dict[str, float],
        probes: Sequence[ProbePlan] = (),
        name: str = MAIN_EVALUATION_SET,
    ) -> PlanRecord:
        """Return the plan of the set `name`, for `probes` and the detectors in `thresholds`."""
        plan = PlanRecord(
            kind="plan",
            cohort=name,
            data=self.dataset_name,
            split=self.split,
            detectors=thresholds,
            probes=list(probes),
            left_out=self.excluded_count,
        )
        if self.excluded_ids:
            plan["excluded"] = dict(self.excluded_ids)
        return plan

    def write_plan(
        self,
        run: RunContext,
        plan: PlanRecord,
        *,
        store_texts: bool = True,
        start: int = 0,
        stop: int | None = None,
    ) -> None:
        """Write `plan` and `items[start:stop]`, so that a stopped run shows what is missing."""
        run.results.add_plan(
            plan,
            self.items[:stop],
            store_texts=store_texts,
            start=start,
            get_duplicate_fields=lambda: self._duplicate_fields,
        )

    @cached_property
    def _duplicate_fields(self) -> dict[str, list[int]]:
        if not any(item.label is not None for item in self.items):
            return {}
        fields = {"groups": assign_duplicate_groups(self.items)}
        if self.training_items:
            fields["familiar"] = find_overlap(self.items, self.training_items).tolist()
        return fields


def read_dataset(run: RunContext, source: DataSource) -> Dataset:
    """Load one dataset, as `read_datasets` does."""
    return read_datasets(run, [source])[0]


def read_datasets(run: RunContext, sources: Sequence[DataSource]) -> list[Dataset]:
    """Load `sources`, register them with `run`, and add a note for what was assumed or skipped."""
    datasets = load_datasets(sources, run.settings)
    for dataset in datasets:
        run.datasets.append(dataset)
        assign_language_prior(dataset.items)
        if run.seeds_by_position:
            migrations.restore_positional_seeds(dataset.items)
        for note in dataset.notes:
            run.add_note(f"{dataset.name}: {note}" if len(datasets) > 1 else note)
    return datasets


def filter_labelled(items: Sequence[Item]) -> list[Item]:
    """Return the `items` that have a label."""
    return [item for item in items if item.label is not None]


def get_training_splits(dataset: Dataset) -> tuple[list[Item], list[Item]]:
    """Return the labelled training and validation items. `--limit` does not apply to them."""
    return filter_labelled(dataset.get_split("train")), filter_labelled(dataset.get_split("valid"))


def estimate_training_usage(target: Target, dataset: Dataset, run: RunContext) -> list[Demand]:
    """Return the LLM calls that `prepare_target` makes to train `target` and set its threshold."""
    train, valid = get_training_splits(dataset)
    is_trained_in_run = train and not target.is_fitted
    estimates = target.estimate_training_usage(train, valid) if is_trained_in_run else []
    if run.settings.false_alarms is not None:
        estimates += target.demand([item for item in valid if item.label is Label.REAL])
    return estimates


async def prepare_target(run: RunContext, target: Target, dataset: Dataset) -> Target:
    """Return `target` ready to score, trained on the training split of `dataset` if unfitted."""
    train, valid = get_training_splits(dataset)
    if not target.is_fitted:
        run.print_message(f"Training {target.name} on {len(train):,} items of {dataset.name}.")
    return await detector_targets.prepare_target(target, train, valid, run)


def filter_unseen(
    run: RunContext, items: Sequence[Item], dataset: Dataset, *targets: Target
) -> list[Item]:
    """Return the `items` that none of `targets` has been, or will be, trained or tuned on.

    With `--split valid` the validation items are kept, because they were only used for tuning.

    Raises:
        InputError: If an unfitted target cannot be trained on `dataset`.
    """
    excludes_valid = run.settings.split != "valid"
    seen_hashes: set[int] = set()
    for target in targets:
        seen_hashes.update(target.train_text_keys)
        if not target.is_fitted:
            train, valid = get_training_splits(dataset)
            check_trainable(target, train)
            seen_items = train + valid if excludes_valid else train
            seen_hashes.update(hash_text(item.text) for item in seen_items)
        elif excludes_valid:
            seen_hashes.update(target.valid_text_keys)
    if not seen_hashes:
        return list(items)
    return [item for item in items if hash_text(item.text) not in seen_hashes]


def select_items(
    run: RunContext, dataset: Dataset, *targets: Target, default_limit: int | None = None
) -> EvaluationSet:
    """Select the labelled items of `--split` that none of `targets` is trained on.

    Args:
        run: The run, whose settings give the split, the limit and the seed.
        dataset: The data.
        *targets: The detectors to evaluate.
        default_limit: The sample size if there is no `--limit`.

    Returns:
        The evaluation set.

    Raises:
        InputError: If no item is left.
    """
    split = run.settings.split
    candidates = filter_labelled(dataset.get_split(split))
    if not candidates:
        raise InputError(
            f"{dataset.name} has no labelled items in the split '{split}'. "
            "Pass --split all, or name the labels with --label-column."
        )
    unseen_items = filter_unseen(run, candidates, dataset, *targets)
    if not unseen_items:
        raise InputError(
            f"The detector learned from every item in the split '{split}' of {dataset.name}, "
            "so its metrics would be optimistic. Pass another --split, or other data."
        )
    items = sample_items(unseen_items, run.settings.limit or default_limit, run.seed)
    excluded_count = len(candidates) - len(unseen_items)
    training_items = get_training_items(run, dataset, *targets)
    return EvaluationSet(items, dataset.name, split, excluded_count, training_items)


def select_compared_items(
    run: RunContext, dataset: Dataset, *targets: Target, default_limit: int | None = None
) -> EvaluationSet:
    """Select the items of `compare` from the dataset alone, so that no detector changes another's.

    Args:
        run: The run, whose settings give the split, the limit and the seed.
        dataset: The data.
        *targets: The compared detectors, with distinct names.
        default_limit: The sample size if there is no `--limit`.

    Returns:
        The labelled items of `--split`, without the duplicates of the splits that precede it. The
        items that a detector was trained on are listed under its name in `excluded_ids`.

    Raises:
        InputError: If no item is left, for all detectors or for one.
    """
    split, (train, valid) = run.settings.split, get_training_splits(dataset)
    preceding_items = {"test": train + valid, "valid": train}.get(split, [])
    candidates = filter_labelled(dataset.get_split(split))
    # If every item is a duplicate, a detector that was fitted elsewhere can still be evaluated.
    distinct_items = exclude_duplicates(candidates, preceding_items) or candidates
    items = sample_items(distinct_items, run.settings.limit or default_limit, run.seed)
    excluded_ids = {}
    for target in targets:
        select_items(run, dataset, target, default_limit=1)  # raises if it has no unseen item
        unseen_ids = {item.id for item in filter_unseen(run, items, dataset, target)}
        if not unseen_ids:
            raise InputError(
                f"{target.name} learned from all {len(items):,} sampled items of {dataset.name}. "
                "Pass a larger --limit, another --split, or other data."
            )
        if seen_ids := [item.id for item in items if item.id not in unseen_ids]:
            excluded_ids[target.name] = seen_ids
    excluded_count = len(candidates) - len(distinct_items)
    return EvaluationSet(items, dataset.name, split, excluded_count, train, excluded_ids)


def get_training_items(run: RunContext, dataset: Dataset, *targets: Target) -> list[Item]:
    """Return the rows of `dataset` whose near-duplicates count as train-test overlap.

    These are the rows that `targets` were trained on. The whole training split is included too,
    since a detector fitted elsewhere may have used it, unless that split is being evaluated.
    """
    includes_train_split = run.settings.split in ("test", "valid") or not all(
        target.is_fitted for target in targets
    )
    train_hashes = frozenset[int]().union(*(target.train_text_keys for target in targets))
    return [
        item
        for item in filter_labelled(dataset.items)
        if (includes_train_split and item.split is Split.TRAIN)
        or (train_hashes and hash_text(item.text) in train_hashes)
    ]
