"""`--require` keys are validated before any work, and every key of real output is accepted."""

from dataclasses import replace
from pathlib import Path

import pytest

import salf_async as api
from salf_async.commands.ci_checks import CIChecks
from salf_async.commands.rule_keys import RuleValidator
from salf_async.errors import InputError
from salf_async.report.metrics.rules import Rule
from tests.helpers import salf_runs
from tests.helpers.posts import make_posts, score_by_opening, write_csv
from tests.helpers.provider import SimulatedProvider

ITEMS = [
    replace(item, domain=["health", "news.example"][index // 2 % 2])
    for index, item in enumerate(make_posts(60))
]
ITEMS += [replace(item, id=f"copy-{item.id}", text=item.text + "!") for item in ITEMS[:20]]
SLICES = {"by": "domain", "prevalence": 0.1}


@pytest.mark.parametrize(
    ("command", "rule", "message"),
    [
        ("stress", "worst_case.recal_fake>=0.6", "Did you mean 'worst_case.recall_fake'"),
        ("stress", "worstcase.recall_fake>=0.6", "Did you mean 'worst_case.recall_fake'"),
        ("stress", "recall_fake>=0.6", "'clean.recall_fake' or 'worst_case.recall_fake'"),
        ("stress", "proven.acuracy>=0.6", "Did you mean 'proven.accuracy'"),
        ("stress", "probes.aimd.recall_fake>=0.6", "Did you mean 'probes.aimed.recall_fake'"),
        ("stress", "clean.by.domian.health.accuracy>0", "'clean.by.domain.health.accuracy'"),
        ("stress", "clean.by.domain.helth.accuracy>0", "'clean.by.domain.health.accuracy'"),
        ("stress", "clean.domains.news.example.acuracy>0", "news.example.accuracy'"),
        ("stress", "clean.intervals.accuracy.2>0", "it has: 0, 1"),
        ("stress", "clean.intervals.accuracy>0", "several values"),
        ("stress", "finding>=0.5", "finding is text"),
        ("stress", "cost.by_stage.detect.ussd<1", "Did you mean 'cost.by_stage.detect.usd'"),
        ("detect", "clean.recall_fake>=0.6", "Did you mean 'recall_fake'"),
        ("train", "recal_fake>=0.6", "Did you mean 'recall_fake'"),
        ("harden", "clean.chnage.macro_f1>=0", "Did you mean 'clean.change.macro_f1'"),
        ("compare", "cohorts.test.detectors.lm.clean.accuracy>0", r"detectors\.llm\.clean"),
        ("compare", "ranking.first.rank==1", "it has: 0"),
        ("run", "cohorts.tset.items>0", "Did you mean 'cohorts.test.items'"),
        ("select", "selectd>0", "Did you mean 'selected'"),
        ("explain", "clean.fragile_rte<0.5", "Did you mean 'clean.fragile_rate'"),
    ],
)
def test_unknown_key_is_rejected_before_any_call_or_training(command, rule, message):
    arguments = {
        "train": ["ngram", ITEMS],
        "compare": [["llm", "ngram"], ITEMS],
        "run": [ITEMS],
        "select": [ITEMS, 2],
    }.get(command, ["llm", ITEMS])
    options = {"out": "model"} if command in ("train", "harden") else {}
    with SimulatedProvider() as provider, pytest.raises(InputError, match=message):
        settings = provider.settings | {"harden.fallback": "ngram"}
        getattr(api, command)(*arguments, require=rule, set=settings, **SLICES, **options)
    assert not provider.requests and not Path("runs").exists()


def score_with_abstentions(texts):
    return [
        None if "tram tram" in text or "ferry" in text[-6:] else score_by_opening(text)
        for text in texts
    ]


def stress_with_rewrites():
    rewrites = Path("rewrites.v2.jsonl")
    rewrites.write_text(
        f'{{"parent_id": "{ITEMS[0].id}", "probe": "v2.1", "text": "Another text"}}\n'
    )
    data = write_csv("posts.csv", ITEMS)
    return api.stress(score_perfectly, data, probes=[str.upper], rewrites=rewrites, split="all")


def score_perfectly(texts):
    return list(map(score_by_opening, texts))


def run_salf(**options):
    return salf_runs.run_salf(
        salf_runs.reply_with_marked_rewrite,
        data=salf_runs.make_distinct_items(4, 4),
        queries=2,
        **options,
    )[0]


COMMANDS = {
    "stress": lambda: api.stress("certified", ITEMS, queries=20, **SLICES),
    "stress-abstentions": lambda: api.stress(
        score_with_abstentions, ITEMS, split="all", queries=4, **SLICES
    ),
    "stress-rewrites": stress_with_rewrites,
    "compare": lambda: api.compare(["certified", score_with_abstentions], ITEMS, queries=4),
    "harden": lambda: api.harden(
        "ngram", ITEMS, out="model", queries=2, limit=4, probes=["aimed", "padding"]
    ),
    "detect": lambda: api.detect(score_with_abstentions, ITEMS, split="all", **SLICES),
    "train": lambda: api.train("ngram", ITEMS, out="model", use_all=True),
    "run": lambda: run_salf(panel="ngram", adaptive=True, settings={"salf.polish": 1}),
    "run-paper": lambda: run_salf(protocol="paper"),
    "run-target": lambda: run_salf(target="ngram"),
    "select": lambda: api.select(ITEMS, 2),
    "explain": lambda: api.explain("ngram", ITEMS, limit=4),
    "explain-item": lambda: api.explain("certified", ITEMS, "p0"),
    "study": lambda: api.study("ngram", ITEMS[:40], set={"study.seeds": 1, "study.noise": "0"}),
}


def iterate_leaves(node, key=""):
    if isinstance(node, dict | list | tuple):
        for name, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from iterate_leaves(child, f"{key}.{name}" if key else name)
    else:
        yield key, node


@pytest.mark.parametrize("command", COMMANDS)
def test_every_key_of_real_output_is_accepted(command, monkeypatch):
    validators = []
    monkeypatch.setattr(
        CIChecks, "validate_rules", lambda _, *inputs: validators.append(RuleValidator(*inputs))
    )
    leaves, errors = dict(iterate_leaves(COMMANDS[command]().figures)), []
    for key, value in leaves.items():
        try:
            validators[0].validate_rule(Rule("", key, "==", "" if isinstance(value, str) else 0))
        except InputError as error:
            if value is not None or "has no key" in str(error):  # null has no type
                errors.append(str(error))
    assert leaves and not errors, "Add to report/schema/:\n" + "\n".join(errors)
