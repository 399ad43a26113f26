"""Capability tags: the yes-or-no properties that a detector or a probe declares.

A method declares them in its `capability_tags` attribute. A capability that has behaviour is a
protocol instead, in `salf_async.protocols`.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True, slots=True)
class DetectorTags:
    """The properties of a detector that decide how much work is spent on it.

    Attributes:
        fast_training: It trains in seconds, so hardening may give it many more items.
        expensive_inference: It runs a large network on each text, so it gets a lower query budget.
        llm_judge: An LLM judge gives some or all of its verdicts, and training teaches that judge.
            Every candidate costs money, so hardening takes small samples and few probes.
    """

    fast_training: bool = False
    expensive_inference: bool = False
    llm_judge: bool = False


@dataclass(frozen=True, slots=True)
class ProbeTags:
    """The properties of a probe that decide how its rewrites are shared, stored and used.

    Attributes:
        target_independent: It never queries its target, so one rewrite serves every detector.
        cheap_to_recompute: Its rewrites are generated faster than they would be stored.
        meaning_checked: Its rewrites have passed a semantic constraint.
        diagnostic: It is only a point of comparison, so hardening does not train on it.
    """

    target_independent: bool = False
    cheap_to_recompute: bool = False
    meaning_checked: bool = False
    diagnostic: bool = False


def get_detector_tags(detector: object) -> DetectorTags:
    """Return the tags that `detector` declares, or the defaults if it declares none."""
    return getattr(detector, "capability_tags", DetectorTags())


def get_probe_tags(probe: object) -> ProbeTags:
    """Return the tags that `probe` declares. `blind = True` declares `target_independent`."""
    tags = getattr(probe, "capability_tags", ProbeTags())
    return replace(tags, target_independent=True) if getattr(probe, "blind", False) else tags
