"""The settings under `[harden]`."""

from typing import Annotated, Literal

from pydantic import Field

from salf_async.hardening.active_selection import ActiveOptions
from salf_async.settings import Options


class HardenOptions(Options):
    """The settings of `salf harden`.

    Attributes:
        select: Which synthetic items are trained on. None tries "all" and "random".
        fallback: The detector that is trained in place of one that is not trainable. If it is set
            explicitly, it also replaces an untrained `llm` or `debate`.
        clean_cost: The macro-F1 that a candidate may lose on clean validation items.
        other_cost: The macro-F1 that a candidate may lose under a monitored probe.
        rounds: The maximum number of rounds of attack and retraining.
        sways: The logit bounds of the certified candidates.
        draws: The number of perturbations of each item by each cheap probe. None is automatic.
        train_items: The maximum number of training items that a probe rewrites.
        valid_items: The maximum number of validation items for model selection.
        audit_items: The maximum number of those on which each candidate is attacked adaptively.
        trust_rewrites: Whether to train even on rewrites that leak their label.
        active: The settings of active selection.
    """

    select: Literal["all", "random", "active"] | None = None
    fallback: str = "robust"
    clean_cost: float = Field(0.02, ge=0, le=1)
    other_cost: float = Field(0.03, ge=0, le=1)
    rounds: int = Field(3, ge=1, le=50)
    sways: tuple[Annotated[float, Field(ge=0, le=100)], ...] = (0.5, 1, 2, 4)
    draws: int | None = Field(None, ge=1, le=50)
    train_items: int = Field(20_000, ge=1)
    valid_items: int = Field(2000, ge=2)
    audit_items: int | None = Field(None, ge=2)
    trust_rewrites: bool = False
    active: ActiveOptions = ActiveOptions()
