"""The console's pages, fetched over HTTP, for investigation.py to time."""

import re
import threading
from collections.abc import Callable

import httpx
from made_ledger import COMMON, SUPPLIER

from taintguard.admin import Admin
from taintguard.console.server import Server


def pages(admin: Admin, marks: dict) -> dict[str, Callable[[], object]]:
    """By name, a function that fetches one. The server lasts as long as the process."""
    server = Server(admin)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    client = httpx.Client(follow_redirects=True, trust_env=False, timeout=60)
    client.base_url = client.get(server.url).url
    csrf = re.search('name="csrf" value="(.+?)"', client.get("search").text)[1]

    def get(path: str) -> Callable[[], object]:
        return lambda: client.get(path).raise_for_status()

    def post(path: str, **fields: str) -> Callable[[], object]:
        return lambda: client.post(path, data={"csrf": csrf, **fields}).raise_for_status()

    lists = ("runs", "agents", "decisions", "approvals", "lessons", "revocations")
    return {f"page: {path}": get(path) for path in lists} | {
        "page: overview, 90 days": get("?period=quarter"),
        "page: a run": get(f"runs/{marks['run']}"),
        "page: an agent": get("agent?name=billing"),
        "page: a lineage graph": get(f"decisions/{marks['decision']}"),
        "page: search, the commonest value": post("search", value=COMMON),
        "page: preview, the commonest origin": post("revoke", kind="origin", target=SUPPLIER),
    }
