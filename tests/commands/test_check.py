from pathlib import Path

from salf_async.commands.check import check
from tests.helpers.provider import SimulatedProvider, create_error_response


def test_each_model_gets_one_request_and_every_failure_is_reported():
    with (
        SimulatedProvider() as working_server,
        SimulatedProvider(lambda _: create_error_response(404, "No such model")) as failing_server,
    ):
        keyless_settings = {"base_url": working_server.url, "api_key_env": "UNSET_KEY"}
        settings = working_server.settings | {
            "roles.rewriter.base_url": failing_server.url,
            "roles.checker": keyless_settings,
        }
        result = check(set=settings)
    working_model, missing_model, keyless_model = result["models"]
    assert working_model["roles"] == ["debater", "judge", "optimizer", "vision"]
    assert (working_model["works"], len(working_server.requests), len(failing_server.requests)) == (
        True,
        1,
        1,
    )
    assert "No such model" in missing_model["problem"] and "UNSET_KEY" in keyless_model["problem"]
    assert (result["works"], result["usd"]) == (False, round(working_server.ledger["usd"], 12))
    assert not Path("runs").exists()


def test_model_without_json_output_fails_check():
    with SimulatedProvider(lambda _: "Ready!") as provider:
        (model,) = check(set=provider.settings)["models"]
    assert "not in the form" in model["problem"]
