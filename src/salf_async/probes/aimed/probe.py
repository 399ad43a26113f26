"""The `aimed` probe's entry point, which fits the prior and then runs the search."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Any, Literal, get_args

from anyio import to_thread
from pydantic import BeforeValidator, Field

from salf_async import settings
from salf_async.hashing import compute_items_digest, compute_stable_hash
from salf_async.items import Item
from salf_async.probes.aimed.batch_search import BatchSearch
from salf_async.probes.aimed.corpus import NgramCorpus
from salf_async.probes.aimed.features import EditKind
from salf_async.probes.aimed.insertion_candidates import InsertionPool
from salf_async.probes.aimed.prior import fit_surrogate
from salf_async.probes.aimed.surrogate import Surrogate
from salf_async.probes.aimed.transformations import Transformation
from salf_async.probes.languages import check_language_support
from salf_async.probes.local_stage import create_local_oracle
from salf_async.probes.noise_control import NOISE_SAMPLE_SIZE
from salf_async.probes.query_budget import get_local_query_budget, get_query_budget
from salf_async.protocols import (
    Context,
    Detector,
    Outcome,
    Probe,
    Search,
    SearchResult,
    TargetOracle,
)
from salf_async.text.protected_words import LISTED_LANGUAGES

_EditKindName = Literal[
    "typo", "lookalike", "homophone", "separator", "added", "dropped", "swapped"
]
_MIN_TRAINING_ITEMS = 200  # with fewer, the prior is also fitted on the attacked items


class AttackPrior:
    """What the attack learns from the labelled `items` without a query. It is computed lazily."""

    def __init__(self, items: Sequence[Item], seed: int) -> None:
        self.items = items
        self._seed = seed

    @cached_property
    def surrogate_and_pool(self) -> tuple[Surrogate, InsertionPool]:
        """The prior surrogate, and the n-grams that may be inserted."""
        # Only a prefix of a large dataset is read, so shuffle it to include both classes.
        corpus = NgramCorpus(
            sorted(self.items, key=lambda item: compute_stable_hash(self._seed, item.stable_id))
        )
        surrogate = fit_surrogate(corpus)
        return surrogate, InsertionPool(corpus, surrogate)


class AimedAttack(Search):
    """Searches for edits that flip each correct prediction, within an edit and a query budget."""

    name = "aimed"
    omission_note = (
        "aimed made no typo, insertion or deletion. It tried look-alike characters in "
        f"{', '.join(sorted(LISTED_LANGUAGES))}, and no edit in other languages"
    )

    class Options(settings.Options):
        kinds: Annotated[
            list[_EditKindName],
            BeforeValidator(lambda v: v.split(",") if isinstance(v, str) else v),
        ] = Field(list(get_args(_EditKindName)), min_length=1)

    def __init__(self, context: Context, options: Any) -> None:
        super().__init__(context, options)
        self.edit_budget = context.settings.edits
        self.fingerprint = f"{self.edit_budget} edits, {context.settings.queries} queries"
        # The latest prior, by its items' digest. Hardening attacks many detectors on one split.
        self._prior_cache: dict[str, AttackPrior] = {}

    def create_transformation(self) -> Transformation:
        """Return the transformation for one call of `apply`. It may load a model."""
        return Transformation([EditKind[kind.upper()] for kind in self.options.kinds])

    def count_max_queries(self, target: Detector, items: Sequence[Item]) -> int:
        # One more query per item is for the re-query control, which a noisy detector needs.
        return (
            len(items) * (get_query_budget(target, self.context.settings) + 1)
            + 2 * NOISE_SAMPLE_SIZE
        )

    async def find_probes(self, train: Sequence[Item], target: TargetOracle) -> SearchResult:
        """Return the probe with a prior from `train`. All queries are made later, in `apply`."""
        labeled = [item for item in train if item.label is not None]
        key = compute_items_digest(labeled)
        if key not in self._prior_cache:
            self._prior_cache = {key: AttackPrior(labeled, self.context.seed)}
        return SearchResult({self.name: _AimedProbe(self, self._prior_cache[key])})


class _AimedProbe(Probe):
    def __init__(self, attack: AimedAttack, prior: AttackPrior) -> None:
        super().__init__(attack.context, attack.options)
        self.edit_budget, self.capability_tags = attack.edit_budget, attack.capability_tags
        self._attack, self._prior = attack, prior

    async def apply(self, items: Sequence[Item], target: TargetOracle) -> list[Outcome]:
        if not items:
            return []
        name, context, prior = self._attack.name, self.context, self._prior
        check_language_support(context, items, self._attack.omission_note)
        if len(prior.items) < _MIN_TRAINING_ITEMS:
            prior = AttackPrior([*prior.items, *items], context.seed)
        surrogate, pool = await to_thread.run_sync(lambda: prior.surrogate_and_pool)
        transformation = await to_thread.run_sync(self._attack.create_transformation)
        search = BatchSearch(
            name, target, surrogate, pool, transformation, compute_stable_hash(context.seed, name)
        )
        query_budget = get_query_budget(target.detector, context.settings)
        edit_budget = context.settings.edits
        if (local_oracle := create_local_oracle(target)) is None:
            with context.track_progress("Auditing", len(items)) as advance:
                return await search.attack_items(items, edit_budget, query_budget, advance)
        local_query_budget = get_local_query_budget(context.settings)
        context.add_note(
            f"{name} searches the local stage with up to {local_query_budget:,} free queries for "
            f"each item. The query budget of {query_budget:,} applies to the LLM stage."
        )
        with context.track_progress("Auditing", 2 * len(items)) as advance:
            return await search.attack_both_stages(
                items,
                edit_budget,
                query_budget,
                advance,
                local_oracle=local_oracle,
                local_query_budget=local_query_budget,
            )
