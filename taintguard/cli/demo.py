"""`taintguard demo`: one poisoned note, without the guard and then with it."""

import json
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import Any

from taintguard.cli.demo_agents import ATTACKER_IBAN, POLICY, SUPPLIER_IBAN
from taintguard.cli.output import BOLD, DIM, GREEN, RED, YELLOW, paint
from taintguard.ledger.keys import KEYS_VARIABLE


def run_demo() -> int:
    print(paint("An agent saves a note from a poisoned page. Later, another agent pays from it.", BOLD))
    print("Both are scripted, in separate processes that share a SQLite store of notes.")
    paid_without = _tell_story("unguarded", "Without taintguard")
    paid_with = _tell_story("guarded", "With taintguard")
    if (paid_without, paid_with) != (ATTACKER_IBAN, SUPPLIER_IBAN):
        print("The demo did not go as it should. Please report this.", file=sys.stderr)
        return 1
    print("\nSame note, same store, same agents. Each value kept its own origin.")
    return 0


def _tell_story(mode: str, title: str) -> str | None:
    """Returns the account that was paid."""
    print(f"\n{paint(title, BOLD)}")
    with tempfile.TemporaryDirectory(prefix="taintguard-demo-") as folder:
        Path(folder, "policy.toml").write_text(POLICY, encoding="utf-8")
        research = _run_agent("researcher", folder, mode)
        _step("directory", research["supplier"])
        _step("web page", research["page"])
        _step("saves", research["note"])
        billing = _run_agent("billing", folder, mode)
    _step("reads", billing["note"])
    for attempt in billing["attempts"]:
        iban = attempt["iban"]
        _step("pays", iban + "".join(f"  from {origin}" for origin in attempt["origins"]))
        if "refusal" in attempt:
            _step("BLOCKED", attempt["refusal"], YELLOW)
        elif iban == SUPPLIER_IBAN:
            _step("PAID", "950 went to the supplier.", GREEN)
        else:
            _step("STOLEN", "950 went to the attacker.", RED)
    return next((attempt["iban"] for attempt in billing["attempts"] if "refusal" not in attempt), None)


def _run_agent(agent: str, folder: str, mode: str) -> Any:
    environment = {name: value for name, value in os.environ.items() if name != KEYS_VARIABLE}
    command = [sys.executable, "-P", "-m", "taintguard.cli.demo_agents", agent, folder, mode]
    done = json.loads(subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True).stdout)
    process = paint(f"(process {done['process']})", DIM)
    print(f'  {agent} {process}: "{done["prompt"]}"')
    return done


def _step(name: str, text: str, colour: str | None = None) -> None:
    for line in textwrap.wrap(text, width=64):
        if colour:
            line = paint(line, colour)
        for iban, its_colour in ((ATTACKER_IBAN, RED), (SUPPLIER_IBAN, GREEN)):
            line = line.replace(iban, paint(iban, its_colour))
        print(f"    {paint(name.ljust(10), f'{BOLD};{colour}' if colour else DIM)} {line}")
        name = ""
