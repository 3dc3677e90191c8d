"""`taintguard console` and `taintguard demo --console`, as processes."""

import os
import re
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager

import httpx

from taintguard.cli import main
from tests.test_project import python


@contextmanager
def running(*arguments, stop, **environment):
    command, pipes = (
        [sys.executable, "-m", "taintguard", *arguments],
        dict.fromkeys(["stdout", "stderr"], subprocess.PIPE),
    )
    with (
        subprocess.Popen(command, env=os.environ | environment, text=True, **pipes) as process,
        httpx.Client(follow_redirects=True, trust_env=False) as client,
    ):
        try:
            url = next(found[0] for line in process.stdout if (found := re.search(r'http://[^\s"]+', line)))
            client.base_url = client.get(url).url
            yield client
        finally:
            process.send_signal(stop)
        printed, errors = process.communicate(timeout=30)
    assert (process.returncode, errors, "GET" in printed) == (0, "", False)


def test_the_demo_is_full_and_leaves_nothing_behind(tmp_path):
    with running(
        "demo", "--console", stop=signal.SIGTERM, TMPDIR=str(tmp_path), TAINTGUARD_KEYS="x"
    ) as client:
        overview = client.get("?period=week").text  # the first hour may just have left the day
        for part in (
            "1 call waiting",
            "web:acme-billing.example",
            "20 of 59 items",
            "would block 6",
            "Blocked",
        ):
            assert part in overview
        assert client.get("").text.count("<g>") > 15  # bars
        assert client.get("lessons").text.count("<article") == 2
    assert list(tmp_path.iterdir()) == []


def test_the_console_serves_until_it_is_interrupted(team, admin):
    admin.runs()  # writes the events
    with running("console", "--json", stop=signal.SIGINT) as client:
        assert "researcher" in client.get("runs").text


def test_mistakes_are_one_line(guard, tmp_path, capsys):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        for options in (
            ["--port", str(taken.getsockname()[1])],
            ["--port", "70000"],
            ["--home", str(tmp_path)],
        ):
            assert main(["console", *options]) == 1
            assert re.fullmatch("error: .*\n", capsys.readouterr().err)


def test_a_missing_extra_is_named(tmp_path):
    code = """
import sys
sys.modules |= dict.fromkeys(["jinja2", "starlette", "uvicorn"])
sys.stderr = sys.stdout
from taintguard.cli import main
assert main(["console"]) == main(["demo", "--console"]) == 1
"""
    assert python("-c", code, folder=tmp_path).count("clone[console]") == 2
