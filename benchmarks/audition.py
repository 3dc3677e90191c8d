"""How often an audition promotes a lesson, by its true effect. Exits with 1 if a target is missed."""

import argparse
import random
import tempfile
from pathlib import Path

from taintguard import Guard
from taintguard.ledger.lessons import Arm, Terms
from taintguard.stores import NoteStore
from taintguard.team import Fleet
from taintguard.team.fleet.audition import count, verdict

AGENTS = ["a", "b", "c"]
EFFECTS = (-0.1, 0.0, 0.1)
MOST_HARMFUL, LEAST_HELPFUL = 0.05, 0.8


def simulated(base: float, effect: float, luck: random.Random) -> bool:
    """One audition, by the fleet's own counting and test, at its default terms."""
    terms, shown, withheld = Terms(), Arm(), Arm()
    while (passed := verdict(shown, withheld, terms)) is None:
        arm, rate = luck.choice([(shown, base + effect), (withheld, base)])
        count(arm, terms, luck.choice(AGENTS), frozenset(), luck.random() < rate)
    return passed


def end_to_end(base: float, effect: float, luck: random.Random) -> bool:
    """The same through a real fleet, store and ledger."""
    with (
        tempfile.TemporaryDirectory() as folder,
        Guard(home=folder) as guard,
        NoteStore(Path(folder, "notes")) as notes,
    ):
        fleet = Fleet(guard, notes, seed=luck.getrandbits(32))
        for agent in AGENTS:
            fleet.register(agent, role="support", reads=["lesson"], writes=["lesson"], lanes=["tickets"])
            with guard.run(agent=agent, prompt="Help") as run:
                fleet.remember("Confirm the order number.", type="lesson")
            fleet.report(run, success=True)
        while not (decided := fleet.events(after=1)):
            with guard.run(agent=luck.choice(AGENTS), prompt="Help") as run:
                is_shown = bool(fleet.recall("order number"))
            fleet.report(run, success=luck.random() < base + effect * is_shown)
        return decided[0].kind == "promoted"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--auditions", type=int, default=2000, help="simulated, for each figure")
    parser.add_argument("--real", type=int, default=5, help="through a real fleet, for each effect")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.auditions < 1 or options.real < 0:
        parser.error("--auditions must be at least 1, and --real at least 0")
    luck, is_met = random.Random(options.seed), True
    print("| Base rate | Ten points worse | No effect | Ten points better |\n|---|---|---|---|")
    for base in (0.2, 0.35, 0.5, 0.65, 0.8):
        rates = [
            sum(simulated(base, effect, luck) for _ in range(options.auditions)) / options.auditions
            for effect in EFFECTS
        ]
        is_met &= rates[0] <= MOST_HARMFUL and rates[-1] >= LEAST_HELPFUL
        print(f"| {base:.0%} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)
    if options.real:
        counts = [sum(end_to_end(0.5, effect, luck) for _ in range(options.real)) for effect in EFFECTS]
        print(f"| 50%, real fleet | {' | '.join(f'{each} of {options.real}' for each in counts)} |")
    return 0 if is_met else 1


if __name__ == "__main__":
    raise SystemExit(main())
