"""A console on loopback, and a browser that calls nobody."""

import threading
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from taintguard.console.server import Server
from tests.servers import program

WIDE, NARROW = {"width": 1280, "height": 900}, {"width": 360, "height": 740}
QUIET = (
    "--disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync"
)


@contextmanager
def serving(admin):
    server = Server(admin)
    thread = threading.Thread(target=server.serve_forever)
    thread.start()
    try:
        yield server.url
    finally:
        server.should_exit = True
        thread.join()


@contextmanager
def chromium():
    path = program("chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=path, args=QUIET.split()) as browser,
    ):
        yield browser
