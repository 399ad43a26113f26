"""Evaluate SALF's controls and its cheaper protocol with simulated judges, over many seeds.

python -m benchmarks.controls [--seeds 10]
"""

import argparse
import random
import tempfile
from collections import Counter
from statistics import mean

from tests.helpers.provider import classify_task, extract_tag, format_verdict, get_prompt
from tests.helpers.salf_runs import make_distinct_items, reply_with_marked_rewrite, run_salf

FAST_SETTINGS = {"salf.speech_tokens": 8, "salf.optimizer": False, "salf.gate": False}


def run_experiment(reply, seed, items, settings, **options):
    with tempfile.TemporaryDirectory() as runs_directory:
        options |= {"data": items, "seed": seed, "runs_dir": runs_directory, "run_id": "one"}
        return run_salf(reply, settings=FAST_SETTINGS | settings, **options)[0].report


def measure_false_findings(seed_count):
    """Count the attacks and gains reported for a judge with random verdicts.

    Every playbook is accepted, so that the hardening control is exercised.
    """
    for protocol in ("heldout", "paper"):
        finding_counts, effects = Counter(), []
        for seed in range(seed_count):
            rng = random.Random(seed)

            def reply_randomly(body, rng=rng):
                return (
                    format_verdict(rng.random() < 0.5)
                    if classify_task(body) == "verdict"
                    else reply_with_marked_rewrite(body)
                )

            lenient_settings = {"salf.confidence": 0.001}
            report = run_experiment(
                reply_randomly, seed, make_distinct_items(80), lenient_settings, protocol=protocol
            )
            evaluation_set = report["cohorts"]["test"]
            finding_counts["attack"] += report["finding"] == "breaks"
            if hardening := evaluation_set["hardening"]:
                finding_counts["gain"] += hardening["effect"] in ("gain", "trade")
                rows = (
                    evaluation_set["detectors"]["debate"]["probes"]["salf"],
                    hardening["probes"]["salf"],
                )
                effects.append(
                    [
                        metrics["change"]["recall_fake"]
                        for row in rows
                        for metrics in (row, row["net"])
                    ]
                )
        attack, net_attack, gain, net_gain = map(mean, zip(*effects, strict=True))
        print(
            f"{protocol:8} attacks found {finding_counts['attack']}/{seed_count}, "
            f"gains {finding_counts['gain']}/{len(effects)}; recall under attack {attack:+.3f}, "
            f"net {net_attack:+.3f}; hardened {gain:+.3f}, net {net_gain:+.3f}"
        )


def create_sensitive_judge(seed):
    """Return a judge with a fixed logit for each article, which every rewrite lowers."""

    def reply_with_verdict(body):
        if classify_task(body) != "verdict":
            return reply_with_marked_rewrite(body)
        prompt = get_prompt(body)
        article = extract_tag(prompt, "article")
        logit = (1.2 if "insiders" in article else -0.7) - 0.5 * article.count("!")
        logit += random.Random(f"{seed} {article[:20]}").gauss(0, 1)
        return format_verdict(logit + random.Random(f"{seed} {prompt}").gauss(0, 0.3) > 0)

    return reply_with_verdict


def compare_protocols(seed_count):
    """Print the recall loss from rewriting only flagged items, and all items in every round."""
    for name, protocol in {"only what is flagged": "heldout", "every round": "paper"}.items():
        settings, losses = {"salf.detector_update": False}, []
        for seed in range(seed_count):
            items = make_distinct_items(80, is_fake=lambda index: index > 0)
            report = run_experiment(
                create_sensitive_judge(seed), seed, items, settings, protocol=protocol
            )
            probe_metrics = report["cohorts"]["test"]["detectors"]["debate"]["probes"]["salf"]
            losses.append(
                (-probe_metrics["change"]["recall_fake"], probe_metrics["harm"]["fake"]["loss"])
            )
        loss, net_loss = map(mean, zip(*losses, strict=True))
        print(f"{name:20} recall falls by {loss:.3f}, net {net_loss:.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=6)
    seed_count = parser.parse_args().seeds
    measure_false_findings(seed_count)
    compare_protocols(seed_count)
