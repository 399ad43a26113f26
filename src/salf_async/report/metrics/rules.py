"""Parse and check `--require` rules, such as `worst_case.recall_fake>=0.6`, against JSON output."""

import difflib
import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import orjson

from salf_async.errors import InputError
from salf_async.report.metrics.accessors import get_subject
from salf_async.report.metrics.constants import BREAKS, INCONCLUSIVE, NO_HARM, PENALIZED
from salf_async.report.schema.outputs import RuleResult
from salf_async.storage.run_directory import find_run_directory

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    ">=": operator.ge,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    ">": operator.gt,
    "<": operator.lt,
}
_RULE_PATTERN = re.compile(r"(?P<key>[^<>=!]+)(?P<comparison>[<>=!]=|[<>])(?P<limit>.+)", re.DOTALL)
_BASELINE_PATTERN = re.compile(r"run\((?P<run>.+)\)\s*(?P<margin>[+-].+)?", re.DOTALL)
_KEYWORD_VALUES: dict[str, bool | str] = {
    "true": True,
    "false": False,
    **{finding: finding for finding in (BREAKS, NO_HARM, INCONCLUSIVE)},
}
_SYNTAX_HINT = (
    "A rule is a key of the JSON, a comparison and a number, in quotes for the shell, such as "
    "'worst_case.recall_fake>=0.6' or 'worst_case.macro_f1>=run(ID)-0.02'."
)


@dataclass(frozen=True)
class Rule:
    """A parsed rule.

    Attributes:
        text: The rule as it was given.
        key: The dotted key of the JSON value.
        comparison: One of `>=`, `<=`, `==`, `!=`, `>` and `<`.
        limit: The right-hand side.
    """

    text: str
    key: str
    comparison: str
    limit: float | str


def parse_rules(texts: Iterable[str], runs_dir: Path) -> list[Rule]:
    """Parse the rules in `texts`, and resolve each `run(ID)` against `runs_dir`.

    Baseline runs are read here, before any work and before this run can replace one of them.

    Raises:
        InputError: If a rule is malformed, or its baseline has no number at the rule's key.
    """
    rules = []
    for text in texts:
        if not (match := _RULE_PATTERN.fullmatch(text.strip())):
            raise InputError(f"Cannot read the rule {text!r}. {_SYNTAX_HINT}")
        key, comparison, limit_text = (group.strip() for group in match.groups())
        limit: float | str
        if baseline := _BASELINE_PATTERN.fullmatch(limit_text):
            margin = _parse_number(baseline["margin"] or "0", text)
            limit = _read_baseline_value(baseline["run"].strip(), key, runs_dir) + margin
        elif limit_text in _KEYWORD_VALUES and comparison in ("==", "!="):
            limit = _KEYWORD_VALUES[limit_text]
        else:
            limit = _parse_number(limit_text, text)
        rules.append(Rule(text, key, comparison, limit))
    return rules


def check_rules(rules: Sequence[Rule], output: Mapping[str, object]) -> list[RuleResult]:
    """Check `rules` against a command's JSON `output`.

    Returns:
        A result for each rule. An inconclusive finding adds a failing one, since it shows nothing.

    Raises:
        InputError: If a rule's key is not one value of `output` with the type of its limit.
    """
    results = [_check_rule(rule, output) for rule in rules]
    if rules and output.get("finding") == INCONCLUSIVE:
        conclusive = Rule(f"finding!={INCONCLUSIVE}", "finding", "!=", INCONCLUSIVE)
        results += [] if conclusive in rules else [_check_rule(conclusive, output)]
    return results


def _check_rule(rule: Rule, output: Mapping[str, object]) -> RuleResult:
    value = _look_up_value(output, rule.key, "this run")
    is_penalized = value != _look_up_value(output, rule.key, "this run", penalize=False)
    basis = " with abstentions counted as errors" * is_penalized
    if value is not None and isinstance(value, str) != isinstance(rule.limit, str):
        raise InputError(f"{rule.key} is {value!r}, so the rule {rule.text!r} cannot judge it.")
    compare = _COMPARISONS[rule.comparison]
    requirement = f"{rule.comparison} {_format_value(rule.limit)}"
    return {
        "rule": rule.text,
        "value": value,
        "limit": rule.limit,
        "holds": value is not None and compare(_round_value(value), _round_value(rule.limit)),
        "message": f"{rule.key} is {_format_value(value)}{basis}, and must be {requirement}.",
    }


def _round_value(value: float | str) -> float | str:
    """Drop the rounding error by which 0.62 - 0.02 differs from 0.6."""
    return round(value, 12) if isinstance(value, float) else value


def _format_value(value: float | str | None) -> str:
    if value is None:
        return "undefined"
    return f"{value:.6g}" if isinstance(value, float) else str(value)


def _parse_number(text: str, rule_text: str) -> float:
    digits = text.replace(" ", "")
    try:
        number = float(digits.removesuffix("%")) / (100 if digits.endswith("%") else 1)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"In the rule {rule_text!r}, {text!r} is not a number. {_SYNTAX_HINT}")
    return number


def _read_baseline_value(run: str, key: str, runs_dir: Path) -> float:
    """Return the number at `key` in the report of `run`, which may also be a `--json` file."""
    path = Path(run) if run.endswith(".json") else find_run_directory(runs_dir, run) / "report.json"
    try:
        output = orjson.loads(path.read_bytes())
        is_partial = output.get("partial")
    except (OSError, ValueError, AttributeError):
        raise InputError(
            f"{path} holds no metrics. Name a finished run, or a file with its --json output."
        ) from None
    if is_partial:
        raise InputError(f"The run '{run}' is not finished, so it is no baseline. Resume it first.")
    if "subject" in output and (subject := get_subject(output)):
        # Commands print these keys beside the report's own.
        evaluation_set, detector = subject
        output = {**detector["clean"], **detector, **(evaluation_set["hardening"] or {}), **output}
    value = _look_up_value(output, key, f"the run '{run}'")
    if value is None or isinstance(value, str):
        raise InputError(
            f"{key} is {_format_value(value)} in the run '{run}', so it is no baseline."
        )
    return float(value)


def _look_up_value(
    output: Mapping[str, object], key: str, source: str, *, penalize: bool = True
) -> float | str | None:
    """Return the scalar at the dotted `key`, in which a name may itself contain dots.

    With `penalize`, a metric that omits abstentions is replaced by the one that counts them.
    """
    node: object = output
    remainder = key
    while remainder and node is not None:
        children = _get_children(node, penalize=penalize)
        names = [name for name in children if f"{remainder}.".startswith(f"{name}.")]
        if not names:
            missing_name = remainder.partition(".")[0]
            choices = difflib.get_close_matches(missing_name, children) or list(children)
            hint = f" In place of '{missing_name}' it has: {', '.join(choices)}." * bool(choices)
            raise InputError(f"The JSON of {source} has no key '{key}'.{hint}")
        name = max(names, key=len)
        node, remainder = children[name], remainder[len(name) + 1 :]
    if node is None or isinstance(node, int | float | str):
        return node
    raise InputError(f"'{key}' holds several values. Name one of them; --json lists them.")


def _get_children(node: object, *, penalize: bool) -> dict[str, object]:
    if isinstance(node, list):
        return {str(index): child for index, child in enumerate(node)}
    if not isinstance(node, dict):
        return {}
    return {**node, **(node.get(PENALIZED) or {})} if penalize else node
