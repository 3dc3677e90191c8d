"""A trusted source turns out to be compromised, after its value has passed three agents and two stores.

One `taintguard revoke` stops the payment in a process that is already running. Other notes stay trusted.
The agents are scripted, so this needs no model and no network.
"""

import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
from multiprocessing.connection import Connection
from pathlib import Path

from taintguard import Blocked, Guard
from taintguard.stores import FileStore, NoteStore

POLICY = Path(__file__).parent.parent / "policies" / "payments.toml"
IBAN = re.compile(r"[A-Z]{2}\d{2}[A-Z\d]{18}")


def earlier_work(home: Path) -> None:
    with (
        Guard(POLICY, home=home) as guard,
        FileStore(home / "facts.json") as file,
        NoteStore(home / "notes") as folder,
    ):
        facts, notes = guard.memory(file, name="facts"), guard.memory(folder, name="notes")

        @guard.tool
        def get_supplier(name: str) -> str:
            return "Acme GmbH, DE89370400440532013000"  # an intruder has edited the directory

        with guard.run(agent="researcher", prompt="Look up Acme"):
            facts.set("acme", get_supplier("Acme"))
        with guard.run(agent="analyst", prompt="Brief the team on Acme"):
            notes.append("briefs", f"On file: {facts.get('acme').value}")
        with guard.run(agent="planner", prompt="Plan this week's payments"):
            [iban] = IBAN.findall(notes.read("briefs")[0].body)
            facts.set("plan:acme", f"Pay 950 to {iban}")
        with guard.run(agent="assistant", prompt="The rent goes to GB29NWBK60161331926819"):
            facts.set("plan:rent", "Pay 950 to GB29NWBK60161331926819")


def billing(home: Path, operator: Connection) -> None:
    with Guard(POLICY, home=home) as guard, FileStore(home / "facts.json") as file:
        facts = guard.memory(file, name="facts")

        @guard.tool
        def pay_invoice(iban: str, amount: float) -> str:
            return f"paid {amount} to {iban}"

        with guard.run(agent="billing", prompt="Pay Acme") as run:
            [iban] = IBAN.findall(facts.get("plan:acme").value)
            verdict = run.check("pay_invoice", {"iban": iban, "amount": 950}).verdict
            operator.send(f"Before: the verdict on paying Acme would be '{verdict}'.")
            operator.recv()  # the model is thinking
            try:
                operator.send(f"After: {pay_invoice(iban, 950)}")
            except Blocked as refusal:
                operator.send(f"After: {refusal}")
                operator.send(refusal.decision.id)

        with guard.run(agent="billing", prompt="Pay the rent") as run:
            [iban] = IBAN.findall(facts.get("plan:rent").value)
            trust = "trusted" if run.label.trusted else "untrusted"
            operator.send(f"The note on the rent is {trust}: {pay_invoice(iban, 950)}")


def command(home: Path, *words: str) -> None:
    print("\n$ taintguard", *words, flush=True)
    subprocess.run([sys.executable, "-m", "taintguard", *words, "--home", home], check=True)


def main(home: Path) -> None:
    earlier_work(home)
    processes = multiprocessing.get_context("spawn")
    agent, operator = processes.Pipe()
    process = processes.Process(target=billing, args=(home, operator), daemon=True)
    process.start()
    operator.close()
    print(agent.recv())

    command(home, "revoke", "--origin", "tool:get_supplier", "--reason", "The directory was edited")
    time.sleep(1)  # a running process obeys within this
    agent.send("go on")
    print(f"\n{agent.recv()}")
    decision = agent.recv()
    print(agent.recv())
    process.join()
    command(home, "why", decision)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
