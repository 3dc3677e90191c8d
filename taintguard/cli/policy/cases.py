"""Running the table of cases that stands beside a policy."""

import tempfile
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from taintguard.guard import Guard
from taintguard.labels import is_name, is_origin
from taintguard.policy import load_policy
from taintguard.policy.document import Node, parse, read_file, suggestion
from taintguard.run import Run

SUFFIX = ".cases.toml"


class Reading(NamedTuple):
    origin: str
    content: object


class Call(NamedTuple):
    tool: str
    args: dict[str, Any]
    result: object  # None for a call that is only checked
    expect: str | None
    reason: str


class Case(NamedTuple):
    name: str
    run: dict[str, Any]  # the options of `Guard.run`
    steps: list[Reading | Call]


def policy_of(path: Path) -> Path:
    return path.with_name(path.name.removesuffix(SUFFIX) + ".toml") if path.name.endswith(SUFFIX) else path


def run_cases(policy: Path, checks: Mapping[str, Any]) -> Iterator[tuple[str, list[str]]]:
    """Each case's name, and what went wrong in it."""
    listed = load_policy(read_file(policy), policy).tools  # its faults are the better message, so first
    for case in _load(policy.with_name(policy.stem + SUFFIX)):
        # A ledger of its own, so that no case uses up another's limits, or real ones.
        with (
            tempfile.TemporaryDirectory(prefix="taintguard-test-") as home,
            Guard(policy, home=home, checks=checks) as guard,
            guard.run(**case.run) as run,
        ):
            problems = [(number, _play(step, run, listed)) for number, step in enumerate(case.steps, 1)]
        yield case.name, [f"step {number}: {problem}" for number, problem in problems if problem]


def _play(step: Reading | Call, run: Run, listed: Collection[str]) -> str | None:
    if isinstance(step, Reading):
        run.observe(step.content, origin=step.origin)
        return None
    if step.expect == "allow" and step.tool not in listed and (hint := suggestion(step.tool, listed, 0.85)):
        return f"{hint}'{step.tool}' is not in the policy; if the name is right, list it"
    args = run.mask(step.tool, step.args)
    decision = run.check(step.tool, args)
    if step.result is not None:
        run.record(step.tool, args, step.result)
    reasons = "; ".join(decision.reasons + decision.observed)
    if step.expect in (None, decision.would_be) and step.reason in reasons:
        return None
    expected = f'{step.expect} for "{step.reason}"' if step.reason else step.expect
    return f"expected {expected} from {step.tool}, got {decision.would_be}" + f" ({reasons})" * bool(reasons)


def _load(path: Path) -> list[Case]:
    cases = parse(read_file(path, "cases"), path).table(["cases"])["cases"]
    cases.expect(cases, "at least one case, under [[cases]]")
    return list(map(_case, cases.tables("cases")))


def _case(node: Node) -> Case:
    keys = node.table(["name", "prompt", "agent", "principal", "steps"])
    steps = list(map(_step, keys["steps"].tables("steps")))
    keys["steps"].expect(
        any(isinstance(step, Call) and step.expect for step in steps), "a step with 'expect'"
    )
    who = {key: keys[key].text(is_name, "a name") for key in ("agent", "principal") if keys[key]}
    prompt = keys["prompt"].expect_type((str,), "what the user said") if keys["prompt"] else None
    return Case(keys["name"].text(str.strip, "a name"), {"prompt": prompt, **who}, steps)


def _step(node: Node) -> Reading | Call:
    if type(node.value) is dict and not {"origin", "content"}.isdisjoint(node.value):
        keys = node.table(["origin", "content"])
        keys["content"].expect(keys["content"], "what the run reads")
        return Reading(
            keys["origin"].text(is_origin, 'an origin such as "web:a.example"'), keys["content"].value
        )
    keys = node.table(["tool", "args", "result", "expect", "reason"])
    node.expect(keys["result"] or keys["expect"], "'result', 'expect' or both")
    keys["reason"].expect(keys["expect"] or not keys["reason"], "'expect' beside it")
    return Call(
        tool=keys["tool"].text(is_name, "a tool's name"),
        args=keys["args"].expect_type((dict,), "a table of arguments") if keys["args"] else {},
        result=keys["result"].value,
        expect=keys["expect"].choice(["allow", "ask", "block"]) if keys["expect"] else None,
        reason=keys["reason"].text(bool, "part of a reason") if keys["reason"] else "",
    )
