"""A first draft of a policy, from the calls that a guard saw with no policy, or in observe mode."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from taintguard.cli.output import counted
from taintguard.errors import GuardError, report
from taintguard.labels import USER
from taintguard.ledger.events import Event
from taintguard.policy import names

_MOST_ORIGINS = 8
_HEAD = """\
# A first draft, from {calls} in {runs}. Some of those may have been attacks, so it trusts no source
# but the user. Read every line, add cases for `taintguard policy test`, and then remove `mode`.
version = 1
mode = "observe"
unlisted = "ask"
"""


@dataclass
class _Argument:
    shapes: set[str] = field(default_factory=set)
    origins: Counter[str] = field(default_factory=Counter)  # of values that the user did not give, by call


@dataclass
class _Tool:
    calls: int = 0
    influenced: int = 0
    arguments: defaultdict[str, _Argument] = field(default_factory=lambda: defaultdict(_Argument))


def draft(decisions: Iterable[Event | None]) -> str:
    tools: defaultdict[str, _Tool] = defaultdict(_Tool)
    runs, damaged = set(), 0
    for event in decisions:
        damaged += event is None
        if event and "arguments" in event.details and event.details["tool"] != "unnamed":
            runs.add(event.run_id)
            _add(tools[event.details["tool"]], event)
    if damaged:
        report(f"{counted(damaged, 'event')} could not be read, and had no part in the draft.")
    if not tools:
        raise GuardError('No calls were observed. Run the agent with no policy, or with mode = "observe".')
    calls = sum(tool.calls for tool in tools.values())
    head = _HEAD.format(calls=counted(calls, "call"), runs=counted(len(runs), "run"))
    return "\n".join([head, *(line for name in sorted(tools) for line in _lines(name, tools[name]))])


def _add(tool: _Tool, event: Event) -> None:
    tool.calls += 1
    tool.influenced += not event.details["trusted"]
    for name, leaves in event.details["arguments"].items():
        argument = tool.arguments[name]
        argument.shapes.update(shape for shape, _ in leaves)
        others = [origins or [""] for _, origins in leaves if USER not in origins]
        argument.origins.update({origin for origins in others for origin in origins})


def _lines(name: str, tool: _Tool) -> Iterator[str]:
    header = f"tools.{name if re.fullmatch('[A-Za-z0-9_-]+', name) else _quoted(name)}"
    urls = [argument for argument, seen in tool.arguments.items() if "url" in seen.shapes]
    yield f"# {counted(tool.calls, 'call')}, {tool.influenced:,} of them in an influenced run."
    if names.only_reads(name):
        yield "# By its name, it only reads. If it can change or send anything, it needs rules."
    yield f"[{header}]"
    if len(urls) == 1 and names.only_reads(name):
        yield f'origin = "web:{{{urls[0]}}}"'
    yield ""
    guarded = {
        argument: seen
        for argument, seen in sorted(tool.arguments.items())
        if seen.shapes != {"flag"} and (argument in urls or not names.only_reads(name))
    }
    for argument, seen in guarded.items():
        yield from _rule(header, argument, seen)
    if not guarded and not names.only_reads(name):
        yield from ("# It has no argument to trace.", f"[[{header}.rules]]", 'when = "influenced"')
        yield from ('else = "ask"', "")


def _rule(header: str, name: str, seen: _Argument) -> Iterator[str]:
    if "text" in seen.shapes:
        yield '# It held long text. If that is prose, and no command or query, add `each = "link"`.'
    elif seen.shapes == {"number"}:
        yield '# A number. For an amount, consider `max` or `total`; for an id, `kind = "<its noun>"`.'
    sources = [(origin, count) for origin, count in seen.origins.most_common() if origin]
    if sources:
        yield "# Its values also came from these. Accept one only if no outsider or agent can write it:"
        yield from (f"#   {_quoted(origin)} in {counted(n, 'call')}" for origin, n in sources[:_MOST_ORIGINS])
    if untraced := seen.origins[""]:
        yield f"# In {counted(untraced, 'call')}, the model wrote the value itself, so this rule would ask."
    yield from (f"[[{header}.rules]]", 'when = "influenced"', f'arg = "{name}"')
    yield from ('from = ["user"]', 'else = "ask"', "")


def _quoted(text: str) -> str:
    """Names are printable, and for such text a JSON string is a TOML string."""
    return json.dumps(text, ensure_ascii=False)
