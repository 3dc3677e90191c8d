"""A policy of version 1, and a file of cases, must keep their meaning."""

from taintguard.cli import main
from tests.support import ROOT, token

POLICY = ROOT / "tests/policies/format-1.toml"
CHECKS = {"is_staging": lambda call: call.args["to"] == "staging"}


def test_its_cases_pass(monkeypatch, capsys):
    monkeypatch.setattr("taintguard.judging.now", lambda: 4 * 10**15)  # so that no day ends within a case
    assert main(["policy", "test", str(POLICY), "--checks", f"{__name__}:CHECKS"]) == 0
    assert "9 of 9" in capsys.readouterr().out


def test_its_rules_on_secrets_and_in_observe_mode(make_guard):
    run, args = make_guard(POLICY, checks=CHECKS).run(prompt="Go"), {"text": token()}
    assert (run.mask("upload", args), run.check("upload", args).verdict) == (args, "block")
    assert run.mask("log", args) == {"text": "[redacted]"}
    trial = run.check("trial", {})
    assert (trial.verdict, trial.would_be) == ("allow", "block")
