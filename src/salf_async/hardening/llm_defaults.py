"""The defaults of hardening for a detector with the tag `llm_judge`, whose every score is paid."""

from salf_async.errors import InputError
from salf_async.runtime.run import RunContext

_HARDEN_DEFAULTS = {"rounds": 1, "train_items": 100, "valid_items": 200, "audit_items": 100}
_STRESS_DEFAULTS = {"items": 200}


def apply_llm_defaults(run: RunContext) -> RunContext:
    """Return `run` with one round and small samples, unless set explicitly, and no `sways`.

    Raises:
        InputError: If `harden.select` is "active".
    """
    settings = run.settings
    if settings.harden.get("select") == "active":
        raise InputError(
            "--select is 'active', which would train the LLM judge dozens of times. "
            "Leave out --select."
        )
    # A certified wrapper would have the LLM score the whole training split for each bound.
    if settings.harden.get("sways"):
        run.add_note(
            "harden.sways is ignored for a detector that an LLM judges for. To put a certified "
            "model before the LLM, harden the detector cascade."
        )
    tables = {
        "harden": _HARDEN_DEFAULTS | settings.harden | {"sways": ()},
        "stress": _STRESS_DEFAULTS | settings.stress,
    }
    return run.with_settings(settings.model_copy(update=tables))
