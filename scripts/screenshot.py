"""Makes docs/images/console.png from the demo's ledger. Run it as `python -m scripts.screenshot`."""

import tempfile
from pathlib import Path

from taintguard.admin import Admin
from taintguard.cli.demo_team import make_ledger
from tests.console.support import chromium, serving
from tests.support import ROOT

with (
    tempfile.TemporaryDirectory() as folder,
    Admin(home=make_ledger(Path(folder))) as admin,
    serving(admin) as url,
    chromium() as browser,
):
    page = browser.new_page(viewport={"width": 1280, "height": 850}, device_scale_factor=1.25)
    page.goto(url)
    page.goto(f"{page.url}decisions/{admin.decisions(verdict='block')[0].id}")
    page.screenshot(path=ROOT / "docs/images/console.png")
