"""What one outcome does to a lesson: who counts as an actor, and the test. No I/O."""

import math
import zlib
from collections.abc import Set
from statistics import NormalDist

from taintguard.ledger.lessons import Arm, Dossier, Terms

ANY_ORIGIN = "*"  # stands for more origins than are kept, so it is shared with everyone
MAX_ORIGINS = 100
_MAX_IN_CIRCLES = 1000
_BUCKETS = 1024  # origins share this many counts; a collision only makes the cap stricter


def checked_terms(terms: Terms) -> Terms:
    for name, least, most in (("recurrence", 2, 100), ("actors", 2, 100), ("sample", 10, 100_000)):
        check_count(getattr(terms, name), name, least, most)
    for name, above, below in (("margin", 0, 0.5), ("confidence", 0.5, 1)):
        if type(value := getattr(terms, name)) not in (int, float):
            raise TypeError(f"{name} must be a number, not {type(value).__name__}")
        if not above < value < below:
            raise ValueError(f"{name} must be above {above} and below {below}")
    return terms


def check_count(value: object, name: str, least: int, most: int) -> None:
    if type(value) is not int:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}")
    if not least <= value <= most:
        raise ValueError(f"{name} must be from {least:,} to {most:,}")


def witness(lesson: Dossier, agent: str, origins: Set[str]) -> None:
    """In quarantine: `agent` has an outcome, from a run that these untrusted origins influenced."""
    if origins:
        circle = {f"@{agent}", *origins}
        joins_all = ANY_ORIGIN in origins
        apart = [c for c in lesson.circles if not joins_all and c.isdisjoint(circle) and ANY_ORIGIN not in c]
        lesson.circles = [*apart, circle.union(*(c for c in lesson.circles if c not in apart))]
        if sum(map(len, lesson.circles)) > _MAX_IN_CIRCLES:
            agents = {name for c in lesson.circles for name in c if name.startswith("@")}
            lesson.circles = [{ANY_ORIGIN, *agents}]
    else:
        lesson.free_agents.add(f"@{agent}")
    # An agent with an uninfluenced outcome stays an actor, or one page could hold any lesson back for ever.
    lesson.actors = len(lesson.free_agents) + sum(c.isdisjoint(lesson.free_agents) for c in lesson.circles)


def count(arm: Arm, terms: Terms, agent: str, origins: Set[str], success: bool) -> None:
    """In an audition. No agent or untrusted origin supplies more than half of an arm."""
    sources = {f"@{agent}", *(str(zlib.crc32(origin.encode()) % _BUCKETS) for origin in origins)}
    has_share = any(2 * arm.supplied.get(source, 0) >= terms.sample for source in sources)
    if arm.runs < terms.sample and not has_share and ANY_ORIGIN not in origins:
        arm.runs += 1
        arm.successes += success
        arm.supplied |= {source: arm.supplied.get(source, 0) + 1 for source in sources}
        arm.won |= {source: arm.won.get(source, 0) + 1 for source in sources if success}


def verdict(shown: Arm, withheld: Arm, terms: Terms) -> bool | None:
    """Whether to promote. None until both arms are full, so that there is just one look."""
    if min(shown.runs, withheld.runs) < terms.sample:
        return None
    # Agresti and Caffo's interval for a difference of proportions.
    size = terms.sample + 2
    exposed, control = ((arm.successes + 1) / size for arm in (shown, withheld))
    error = math.sqrt((exposed * (1 - exposed) + control * (1 - control)) / size)
    lower_bound = exposed - control - NormalDist().inv_cdf(terms.confidence) * error
    # One source may have half of each arm, which is enough to fake any gain.
    sources = [None, *shown.supplied, *withheld.supplied]
    return lower_bound > -terms.margin and all(_rate(shown, s) >= _rate(withheld, s) for s in sources)


def _rate(arm: Arm, without: str | None) -> float:
    won, supplied = (arm.won.get(without, 0), arm.supplied.get(without, 0)) if without else (0, 0)
    return (arm.successes - won) / (arm.runs - supplied)
