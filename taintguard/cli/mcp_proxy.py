"""`taintguard mcp-proxy`."""

import argparse
import logging
import sys
import warnings
from pathlib import Path

from taintguard.approvers import ask_in_queue
from taintguard.approvers.display import visible
from taintguard.cli.options import Commands, add_command, add_ledger
from taintguard.errors import GuardWarning, needs_extra
from taintguard.guard import Guard
from taintguard.integrations._mcp.config import read_servers
from taintguard.labels import check_name


def add_to(commands: Commands) -> None:
    parser = add_command(commands, "mcp-proxy", "put a policy in front of MCP servers, over stdio", _serve)
    parser.add_argument("--policy", required=True, help="the policy file")
    parser.add_argument("--servers", required=True, type=Path, help='a JSON file: {"mcpServers": {...}}')
    parser.add_argument(
        "--run",
        type=_name,
        metavar="ID",
        help="save the run under this id, and go on from it after a restart",
    )
    parser.add_argument("--agent", type=_name, help="the agent's name, for the policy's [agents]")
    parser.add_argument("--principal", type=_name, help="the end user or tenant")
    parser.add_argument(
        "--approver",
        choices=["client", "queue"],
        default="client",
        help="who is asked: the client, if it has elicitation (the default), or `taintguard approvals`",
    )
    add_ledger(parser)


def _name(text: str) -> str:
    try:
        return check_name(text, "it")
    except ValueError as error:
        raise argparse.ArgumentTypeError(error) from None


def _serve(options: argparse.Namespace) -> int:
    # The SDK's own log quotes messages and URLs, so only taintguard's is shown.
    logging.getLogger().addHandler(_Warnings())
    warnings.simplefilter("ignore", GuardWarning)  # each is logged too
    entries = read_servers(options.servers.expanduser())
    with needs_extra("mcp"):
        from taintguard.integrations._mcp.gate import Gate
        from taintguard.integrations._mcp.serving import serve
    with Guard(
        options.policy,
        home=options.home,
        ledger=options.ledger,
        approver=ask_in_queue if options.approver == "queue" else None,
    ) as guard:
        serve(guard, entries, Gate(guard._services, options.run, options.agent, options.principal))
    return 0


class _Warnings(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "taintguard":
            print(f"warning: {visible(record.getMessage())}", file=sys.stderr)
        elif record.levelno >= logging.ERROR:
            cause = record.exc_info[0].__name__ if record.exc_info and record.exc_info[0] else "an error"
            print(f"warning: {record.name} met {cause}.", file=sys.stderr)
