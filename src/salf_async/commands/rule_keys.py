"""Reject a `--require` rule whose key the run's JSON cannot have, before the run does any work."""

import difflib
from collections.abc import Collection
from functools import cached_property
from itertools import product

from salf_async.errors import InputError
from salf_async.experiment.names import (
    ADAPTIVE_PROBE_NAME,
    AUDIT_SET_NAME,
    HARDENED_DEBATE_NAME,
    HARDENED_JUDGE_NAME,
    POLISH_PROBE_NAME,
    SAVED_DEBATE_NAME,
)
from salf_async.probes import PROBES
from salf_async.probes.salf import trace
from salf_async.report.metrics.rules import Rule
from salf_async.report.schema import names as schema_names
from salf_async.report.schema.key_tree import (
    ANY,
    INDEX,
    TEXT,
    KeyTree,
    build_command_key_tree,
    get_placeholder,
)
from salf_async.runtime.run import RunContext
from salf_async.storage.records import MAIN_EVALUATION_SET
from salf_async.storage.run_directory import RunIdentity

_OTHER_VALUES = {"(all others)", "(none)"}
_MAX_LISTED_NAMES = 60


class RuleValidator:
    """Validates rules against a command's schema and the names that one run will report.

    Args:
        run: The run, which has read its data and its imported rewrites.
        identity: The run's identity, which names its command, detectors and probes.
    """

    def __init__(self, run: RunContext, identity: RunIdentity) -> None:
        self._run, self._identity = run, identity
        self._command = identity["command"]
        self._key_tree = build_command_key_tree(self._command)

    def validate_rule(self, rule: Rule) -> None:
        """Raise `InputError` unless `rule.key` can hold one value of the type of `rule.limit`."""
        self._validate_path(self._key_tree, rule.key, rule)

    def _validate_path(self, tree: KeyTree, path: str, rule: Rule, parent: str = "") -> None:
        """Validate the dotted `path` below `tree`, whose own key is `parent`."""
        if tree == ANY:
            return
        parts = path.split(".")
        children = self._list_children(tree, parts, parent) if isinstance(tree, dict) else {}
        errors = []
        # A name may contain dots, as a file's does, so every prefix of the path is a candidate.
        for length in range(len(parts), 0, -1):
            name, remainder = ".".join(parts[:length]), ".".join(parts[length:])
            try:
                if name in children and remainder:
                    return self._validate_path(children[name], remainder, rule, name)
                if name in children:
                    return _validate_type(children[name], rule)
            except InputError as error:
                errors.append(error)
        raise errors[0] if errors else self._describe_unknown_key(rule, path, children)

    def _list_children(
        self, tree: dict[str, KeyTree], parts: list[str], parent: str
    ) -> dict[str, KeyTree]:
        """Return `tree` with its placeholder, if it has one, replaced by the possible names."""
        placeholder, child = next(iter(tree.items()))
        if not placeholder.startswith("<"):
            return tree
        if placeholder == INDEX:
            is_index = parts[0].isdecimal()
            return {str(int(parts[0])) if is_index else "0": child}
        names = self._list_names(placeholder, parent)
        if names is None:  # any name is possible, but it cannot be the whole path to an object
            stop = max(2, len(parts) + (not isinstance(child, dict)))
            names = [".".join(parts[:length]) for length in range(1, stop)]
        return dict.fromkeys(names, child)

    def _list_names(self, placeholder: str, parent: str) -> Collection[str] | None:
        """Return the names that `placeholder` can stand for, or None if only the run can tell."""
        datasets = self._run.datasets
        items = (item for dataset in datasets for item in dataset.items)
        if placeholder == get_placeholder(schema_names.EvaluationSetName):
            experiment_sets = [AUDIT_SET_NAME, "learn", "validate"] * (self._command == "run")
            return [MAIN_EVALUATION_SET, *experiment_sets]
        if placeholder == get_placeholder(schema_names.DetectorName):
            return self._detector_names
        if placeholder == get_placeholder(schema_names.ProbeName):
            return self._list_probe_names()
        if placeholder == get_placeholder(schema_names.ColumnName):
            return self._run.settings.data.by
        if placeholder == get_placeholder(schema_names.ColumnValue):
            values = {item.slices.get(parent) for item in items if item.slices}
            return {value for value in values if value} | _OTHER_VALUES
        # With several datasets, each dataset is a domain.
        if placeholder == get_placeholder(schema_names.DomainName) and len(datasets) == 1:
            return {item.domain for item in items if item.domain} | _OTHER_VALUES
        return None

    @cached_property
    def _detector_names(self) -> list[str]:
        identity = self._identity
        if self._command == "run":
            refined = [HARDENED_JUDGE_NAME, SAVED_DEBATE_NAME] * ("saves_detector" in identity)
            return [identity["target"]["name"], *identity["panel"], HARDENED_DEBATE_NAME, *refined]
        detector = identity["detector"]
        detectors = detector if isinstance(detector, list) else [detector] if detector else []
        hardened = [f"{identity['student']['name']}+hardened"] if "student" in identity else []
        return [*(detector["name"] for detector in detectors), *hardened]

    def _list_probe_names(self) -> list[str] | None:
        identity = self._identity
        if self._command == "run":
            names = [trace.SALF_PROBE_NAME, POLISH_PROBE_NAME, ADAPTIVE_PROBE_NAME]
            names += [name for name in identity["audit"] if name in PROBES.built_in]
        else:
            names = [*identity["probes"], *identity.get("other_probes", ())]
        # The phrase search and plug-ins choose their own names.
        probe_types = {name.partition(":")[0] for name in names}
        has_plug_in = any(name not in PROBES.built_in and name in PROBES for name in probe_types)
        if has_plug_in or "phrases" in probe_types:
            return None
        suffixes = [["", "-control"]]
        if self._command == "harden":
            suffixes.append(["", "-fresh"])
        elif self._command != "stress":
            suffixes.append(["", *(f" ({name})" for name in self._detector_names)])
        return [
            "".join(parts) for parts in product(names, *suffixes)
        ] + self._run.imported_probe_names

    def _describe_unknown_key(self, rule: Rule, path: str, names: Collection[str]) -> InputError:
        prefix, (name, dot, remainder) = rule.key.removesuffix(path), path.partition(".")
        problem = f"The JSON of this `salf {self._command}` has no key '{rule.key}'."
        if not prefix and (full_key := self._find_omitted_prefix(rule)):
            return InputError(f"{problem} Did you mean '{full_key}'?")
        if matches := difflib.get_close_matches(name, names, n=1):
            return InputError(f"{problem} Did you mean '{prefix}{matches[0]}{dot}{remainder}'?")
        if not names:
            remedy = (
                "Add --by COLUMN."
                if prefix.endswith("by.")
                else "Run the command with --json to list its keys."
            )
            return InputError(f"{problem} '{prefix[:-1]}' contains no '{name}'. {remedy}")
        choices = ", ".join(sorted(names)[:_MAX_LISTED_NAMES])
        return InputError(f"{problem} In place of '{name}' it has: {choices}.")

    def _find_omitted_prefix(self, rule: Rule) -> str | None:
        """Return the key with `worst_case.` or `clean.` added or removed, if that one exists."""
        tree, key = self._key_tree, rule.key
        if key.removeprefix("clean.") in tree:
            return key.removeprefix("clean.")
        parents = (parent for parent in ("clean", "worst_case") if key in tree.get(parent, ()))
        return "' or '".join(f"{parent}.{key}" for parent in parents) or None


def _validate_type(tree: KeyTree, rule: Rule) -> None:
    if isinstance(tree, dict):
        example = next(iter(tree)).replace(INDEX, "0")
        raise InputError(
            f"'{rule.key}' holds several values. Name one of them, such as '{rule.key}.{example}'."
        )
    if tree != ANY and (tree == TEXT) != isinstance(rule.limit, str):
        raise InputError(f"{rule.key} is {tree}, so the rule {rule.text!r} cannot judge it.")
