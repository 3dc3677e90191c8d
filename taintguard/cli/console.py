"""`taintguard console`: the ledger in a browser."""

import argparse
import json
import os
import signal
import sys
import tempfile
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path

from taintguard.admin import Admin
from taintguard.cli.demo_team import make_ledger
from taintguard.cli.options import Commands, add_admin, add_command, open_admin
from taintguard.ledger.keys import KEYS_VARIABLE


def add_to(commands: Commands) -> None:
    parser = add_command(commands, "console", "investigate, revoke and approve in a browser", _run)
    parser.add_argument("--port", type=int, default=0, help="on 127.0.0.1 (default: any that is free)")
    add_admin(parser)


def _run(options: argparse.Namespace) -> int:
    from taintguard.console.server import Server

    with open_admin(options) as admin, suppress(KeyboardInterrupt):
        server = Server(admin, options.port)
        print(json.dumps({"url": server.url}) if options.json else _invitation(server.url), flush=True)
        server.serve_forever()
    return 0


def run_on_demo() -> int:
    from taintguard.console.server import Server

    os.environ.pop(KEYS_VARIABLE, None)  # the demo makes a key of its own
    for name in {"SIGTERM", "SIGHUP"} & signal.Signals.__members__.keys():
        signal.signal(signal.Signals[name], signal.default_int_handler)  # so that the folder is removed
    with (
        suppress(KeyboardInterrupt),
        tempfile.TemporaryDirectory(prefix="taintguard-demo-") as folder,
        Admin(home=make_ledger(Path(folder))) as admin,
    ):
        server = Server(admin)
        print("Scripted agents did a day's work on a simulated clock. Their ledger goes when you stop.")
        print(_invitation(server.url), flush=True)
        if sys.stdout.isatty():  # on a thread, since some browsers do not return until they are closed
            threading.Thread(target=webbrowser.open, args=[server.url], daemon=True).start()
        server.serve_forever()
    return 0


def _invitation(url: str) -> str:
    return f"The console is at {url}\nWhoever has this link can approve calls and revoke. Ctrl+C stops it."
