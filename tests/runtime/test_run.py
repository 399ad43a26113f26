"""The run context, and the launcher's handling of a plan."""

from dataclasses import FrozenInstanceError
from pathlib import Path

import pytest

from salf_async.commands.launch import launch_command
from salf_async.runtime.plan import RunPlan
from salf_async.settings import Settings
from tests.helpers.support import call_in_run


def test_dry_run_reports_the_plan_without_executing_it():
    async def plan_run(run):
        return RunPlan({}, pytest.fail, counts={"queries": 7})

    result = launch_command("test", plan_run, {}, {"dry_run": True})
    assert (result.estimate["calls"], result.estimate["queries"]) == (0, 7)
    assert not Path("runs").exists()


def test_context_derived_during_planning_shares_the_run_and_keeps_its_own_settings():
    async def plan_run(run):
        derived = run.with_settings(run.settings.model_copy(update={"queries": 3}))
        derived.add_note("Added during planning.")

        async def use_both_contexts():
            derived.set_memoized("key", 1)
            return run.get_memoized("key"), run.settings.queries, derived.settings.queries

        return RunPlan({}, use_both_contexts)

    result = launch_command("test", plan_run, {}, {"quiet": True, "queries": 9})
    assert result.value == (1, 9, 3)
    assert "Added during planning." in result.report["notes"]


def test_settings_cannot_be_replaced():
    async def replace_settings(run):
        run.settings = Settings()

    with pytest.raises(FrozenInstanceError):
        call_in_run(replace_settings)
