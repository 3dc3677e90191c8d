"""`taintguard policy`: tools for a policy's author."""

import argparse
import json
import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from taintguard.approvers.display import visible
from taintguard.calls import is_async
from taintguard.cli.options import Commands, add_command, add_ledger, open_ledger
from taintguard.cli.output import counted
from taintguard.cli.policy import cases, suggest
from taintguard.errors import GuardError, PolicyError
from taintguard.ledger.records import now
from taintguard.policy import lint, load_policy
from taintguard.policy.document import read_file
from taintguard.policy.grammar import json_schema


def add_to(commands: Commands) -> None:
    parser = add_command(commands, "policy", "check, test or draft a policy")
    actions = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    check = add_command(actions, "check", "find mistakes and risks in policies", _check)
    check.add_argument("--strict", action="store_true", help="fail on a warning too")
    test = add_command(actions, "test", f"run the cases in <policy>{cases.SUFFIX}", _test)
    test.add_argument(
        "--checks", metavar="MODULE:NAME", help="the mapping that you pass as Guard(checks=...)"
    )
    for action in (check, test):
        action.add_argument("policies", metavar="POLICY", nargs="+", type=Path)

    draft = add_command(actions, "suggest", "print a first draft, from the calls in the ledger", _suggest)
    draft.add_argument("--days", type=int, default=30, help="how far to look back (default: 30)")
    add_ledger(draft)
    add_command(actions, "schema", "print the JSON Schema of a policy, for editors", _schema)


def _policies(options: argparse.Namespace) -> list[Path]:
    """So that `policies/*.toml` works, a file of cases stands for its policy."""
    return list(dict.fromkeys(map(cases.policy_of, options.policies)))


def _check(options: argparse.Namespace) -> int:
    failed = False
    for path in _policies(options):
        try:
            policy = load_policy(read_file(path), path)
        except PolicyError as error:
            print(visible(f"error: {error}"))
            failed = True
            continue
        warnings = list(dict.fromkeys(lint.warnings_for(policy)))
        for warning in warnings:
            print(visible(f"warning: {path}: {warning}"))
        rules = [rule for tool in policy.tools.values() for rule in tool.rules]
        observing = sum(rule.observes for rule in rules)
        mode = f" ({observing:,} in observe mode)" if observing else ""
        summary = f"{counted(len(policy.tools), 'tool')}, {counted(len(rules), 'rule')}{mode}"
        unlisted = policy.unlisted + " (observed only)" * (policy.observes and policy.unlisted != "allow")
        print(visible(f"{path}: {summary}, {counted(len(warnings), 'warning')}; unlisted: {unlisted}"))
        failed = failed or bool(warnings and options.strict)
    return int(failed)


def _test(options: argparse.Namespace) -> int:
    checks = _import_checks(options.checks) if options.checks else {}
    failed = False
    for path in _policies(options):
        results = list(cases.run_cases(path, checks))
        for name, problems in results:
            for problem in problems:
                print(visible(f"FAILED {name}: {problem}"))
        passed = sum(not problems for _, problems in results)
        print(visible(f"{path}: {passed} of {counted(len(results), 'case')} passed"))
        failed = failed or passed < len(results)
    return int(failed)


def _import_checks(name: str) -> Mapping[str, Any]:
    sys.path.insert(0, "")  # as `python -m` would
    try:
        checks = pkgutil.resolve_name(name)
    except Exception as error:
        raise GuardError(f"Cannot import --checks: {type(error).__name__}: {error}") from None
    if not isinstance(checks, Mapping) or not all(callable(f) and not is_async(f) for f in checks.values()):
        raise GuardError("--checks must name a mapping of names to sync functions, as in myapp.rules:CHECKS")
    return checks


def _suggest(options: argparse.Namespace) -> int:
    with open_ledger(options) as ledger:
        since = min(max(0, now() - options.days * 86_400_000_000), now())
        draft = suggest.draft(ledger.events_of_kind("decision", since=since))
    sys.stdout.buffer.write(draft.encode())  # TOML is UTF-8, whatever the terminal is
    return 0


def _schema(options: argparse.Namespace) -> int:
    print(json.dumps(json_schema(), indent=2))
    return 0
