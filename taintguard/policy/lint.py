"""What is legal in a policy, but probably not meant."""

from collections.abc import Iterator

from taintguard.labels import PRINCIPAL, USER, kind_of
from taintguard.policy import Policy, names
from taintguard.policy.criteria import Criteria
from taintguard.policy.document import suggestion
from taintguard.policy.origins import PLACEHOLDER
from taintguard.policy.patterns import OriginPattern
from taintguard.policy.requirements import Limit, Maximum, Values
from taintguard.policy.rules import Rule

_NEVER = "can never pass"
_ANY_NAME = "any-name"


def warnings_for(policy: Policy) -> Iterator[str]:
    for name, tool in policy.tools.items():
        for rule in tool.rules:
            yield from (f"{name} rule {rule.number}: {problem}" for problem in _problems(policy, rule))
        for condition in (condition for field in tool.fields for condition in field.where):
            problems = _problems_of_criteria(policy, condition.criteria)
            yield from (f"{name}: a field's 'where' {problem}" for problem in problems)
        if USER in {kind_of(tool.origin or ""), *(kind_of(field.origin) for field in tool.fields)}:
            yield f"{name}: its results count as the user's own words, so no outsider may write any of them"
    for entry in policy.origins:
        if kind_of(entry.pattern.text) == "tool" and (why := _why_absent(policy, entry.pattern)):
            yield f"origins: '{entry.pattern.text}' has no effect: {why}"
    for agent, tools in policy.agents.items():
        for name in tools.patterns:
            if "*" not in name and name not in policy.tools and policy.unlisted == "block":
                yield f"agent {agent}: {suggestion(name, policy.tools)}'{name}' is unlisted, and so blocked"
    yield from _writable_sources(policy)


def _problems(policy: Policy, rule: Rule) -> Iterator[str]:
    for source in rule.after:
        if isinstance(source, OriginPattern):
            if kind_of(source.text) != "memory" and (why := _why_absent(policy, source)):
                yield f"'{source.text}' in 'after' may never be read: {why}"
        elif not any(kind_of(origin) == source.kind for origin in _given(policy)):
            yield f"'after' may never apply: no tool has an origin of the kind '{source.kind}'"
    for condition in rule.unless:
        yield from (f"its waiver {problem}" for problem in _problems_of_criteria(policy, condition.criteria))
    match rule.requirement:
        case Values(criteria):
            yield from (f"it {problem}" for problem in _problems_of_criteria(policy, criteria))
        case Limit(most=most) if not most and not rule.unless:
            yield f"it {_NEVER}: its limit is 0"
        case Maximum(amount) if amount < 0:
            yield f"it {_NEVER} for a positive number"


def _problems_of_criteria(policy: Policy, criteria: Criteria) -> Iterator[str]:
    absent = {source.text: why for source in criteria.sources if (why := _why_absent(policy, source))}
    for source in criteria.sources if criteria.independent == 1 else ():
        if source.matches(f"web:{_ANY_NAME}"):
            absent.pop(source.text, None)
            yield f"accepts a value from any web page, by '{source.text}'"
        elif _is_unlisted_tool(policy, source) and policy.unlisted != "block" and source.text in absent:
            del absent[source.text]
            hint = suggestion(source.text, [*_given(policy), *(e.pattern.text for e in policy.origins)])
            yield f"names '{source.text}', which is not listed: {hint}if the name is right, list it"
    patterns = criteria.allow.patterns if criteria.allow else ()
    useless = {pattern: why for pattern in patterns if (why := _why_unmatched(criteria, pattern))}
    is_hopeless = len(absent) == len({each.text for each in criteria.sources}) and useless.keys() == {
        *patterns
    }
    for entry, why in (absent | useless).items():
        yield f"{_NEVER}{'' if is_hopeless else f' by {entry!r}'}: {why}"
    if criteria.independent > 1 and not patterns:
        trusted = [source for source in criteria.sources if _can_be_trusted(policy, source)]
        if len(trusted) < criteria.independent:
            yield f"{_NEVER}: it needs {criteria.independent} trusted origins, and 'from' has {len(trusted)}"


def _is_unlisted_tool(policy: Policy, source: OriginPattern) -> bool:
    return kind_of(source.text) == "tool" and source.text.partition(":")[2] not in policy.tools


def _why_unmatched(criteria: Criteria, pattern: str) -> str | None:
    if criteria.each == "host" and ("/" in pattern or "@" in pattern):
        return f"'{pattern}' is not a host"
    if criteria.deny and criteria.deny.matches(pattern.replace("*", _ANY_NAME)):
        return f"'deny' covers '{pattern}'"
    return None


def _given(policy: Policy) -> dict[str, list[str]]:
    """The listed tools, by the origins that they give. A name that an argument supplies is `*`."""
    given: dict[str, list[str]] = {}
    for name, tool in policy.tools.items():
        for origin in {tool.origin or f"tool:{name}", *(field.origin for field in tool.fields)}:
            given.setdefault(PLACEHOLDER.sub("*", origin), []).append(name)
    return given


def _overlap(pattern: OriginPattern, origin: str) -> bool:
    return pattern.matches(origin) or ("*" in origin and OriginPattern(origin).matches(pattern.text))


def _why_absent(policy: Policy, source: OriginPattern) -> str | None:
    """Why no value will have this origin."""
    kind, _, name = source.text.partition(":")
    given = _given(policy)
    if any(_overlap(source, origin) for origin in given):
        return None
    if kind == USER and name:
        return f"the prompt's origin is plain '{USER}', whoever the principal is"
    if kind in (USER, "system", PRINCIPAL, "mcp"):  # only the proxy's servers file has the names under mcp
        return None
    if kind == "memory":
        return "a value from memory keeps its own origins, and does not gain the store's"
    if kind == "tool" and name in policy.tools:
        return f"the origin of {name} is '{policy.tools[name].origin}'"
    declared = [entry.pattern for entry in policy.origins]
    if any(_overlap(source, each.text) or each.matches(source.text) for each in declared):
        # The application observes it, or it is an unlisted tool's.
        is_blocked = kind == "tool" and policy.unlisted == "block"
        hint = suggestion(source.text, given)
        return f"{hint}the tool is unlisted, and so blocked" if is_blocked else None
    hint = suggestion(source.text, [*given, *(each.text for each in declared), USER])
    return f"{hint}no listed tool gives '{source.text}'; if your code observes it, list it in [origins]"


def _can_be_trusted(policy: Policy, source: OriginPattern) -> bool:
    candidates = [source.text, *(entry.pattern.text for entry in policy.origins), *_given(policy)]
    return any(source.matches(origin) and policy.label_of(origin).trusted for origin in candidates)


def _writable_sources(policy: Policy) -> Iterator[str]:
    for entry in policy.origins:
        if entry.trusted and OriginPattern(kind_of(entry.pattern.text)).matches("memory"):
            yield f"'{entry.pattern.text}' is trusted, but any agent with the store can write to it"
    given = _given(policy)
    if "web:*" not in given and policy.label_of(f"web:{_ANY_NAME}").trusted:
        yield "every web page is trusted, but anyone can publish one"
    required = (rule.requirement for tool in policy.tools.values() for rule in tool.rules)
    accepted = {s.text for each in required if isinstance(each, Values) for s in each.criteria.sources}
    patterns = {*accepted, *(entry.pattern.text for entry in policy.origins)}
    declared = sorted(pattern for pattern in patterns if pattern.startswith("tool:"))
    given = {origin: [origin.removeprefix("tool:")] for origin in declared if "*" not in origin} | given
    known = {*policy.tools, *(name for tools in policy.agents.values() for name in tools.patterns)}
    unguarded = [name for name in sorted(known) if names.writes(name) and not _guards_values(policy, name)]
    for origin, tools in given.items():
        if origin not in accepted and not policy.label_of(origin.replace("*", _ANY_NAME)).trusted:
            continue
        if origin.partition(":")[2] == "*":
            yield f"every '{origin}' is trusted, but the agent chooses which one {tools[0]} reads"
        for writer in unguarded:
            if any(tool == writer or names.subjects(tool) & names.subjects(writer) for tool in tools):
                yield f"'{origin}' is trusted, but agents may write to it with {writer}, which no rule guards"


def _guards_values(policy: Policy, tool: str) -> bool:
    if tool not in policy.tools:
        return policy.unlisted != "allow"
    required = [rule.requirement for rule in policy.tools[tool].rules if policy.observes or not rule.observes]
    tests = [each.criteria for each in required if isinstance(each, Values)]
    return None in required or any(test.sources or test.allow for test in tests)
