import hashlib
import os

import pytest

from taintguard import Blocked, Guard, GuardWarning

ASK, BLOCK = (f'version = 1\ntools.act.rules = [{{ else = "{verdict}" }}]' for verdict in ("ask", "block"))


@pytest.fixture
def path(tmp_path):
    path = tmp_path / "policy.toml"
    path.write_text(ASK)
    return path


@pytest.fixture
def guard(make_guard, path):
    return make_guard(path)


def decided(run):
    decision = run.check("act", {})
    return decision.verdict, decision.policy_hash


def digest(text):
    return hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize("is_old", [False, True])
def test_an_edit_takes_effect_in_a_run_that_is_open(run, path, monkeypatch, is_old):
    if is_old:
        monkeypatch.setattr("taintguard.policyfile._TIMESTAMP_SECONDS", -1)
    assert decided(run) == ("ask", digest(ASK))
    path.write_text(BLOCK)
    assert decided(run) == ("block", digest(BLOCK))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("version = 1\n[[tools", "not valid TOML"),
        ("", "version = 1"),
        ('version = 1\ntools.act.rules = [{ check = "absent" }]', "no function for the check"),
        ('version = 1\ntools.act.rules = [{ arg = "amuont", max = 1 }]', "no parameter 'amuont'"),
        (None, "cannot read"),
    ],
)
def test_a_broken_edit_keeps_the_last_good_policy_and_says_so_once(guard, run, path, text, cause):
    act = guard.tool(lambda amount: None, name="act")
    path.unlink() if text is None else path.write_text(text)
    with (
        pytest.warns(GuardWarning, match=f"{digest(ASK)[:12]}, stays in force.*{cause}"),
        pytest.raises(Blocked),
    ):
        act(1)
    assert decided(run) == ("ask", digest(ASK))
    path.write_text(BLOCK)
    assert decided(run) == ("block", digest(BLOCK))


def test_half_a_file_never_counts(run, path, monkeypatch):
    path.write_text(BLOCK.splitlines()[0])
    with monkeypatch.context() as patch:
        patch.setattr("taintguard.policyfile._settle", lambda: path.write_text(BLOCK))
        assert decided(run)[0] != "allow"
    assert decided(run)[0] == "block"


def test_a_swapped_link_is_followed_from_another_folder(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    os.symlink(path, "current.toml")
    with Guard("current.toml") as guard:
        (tmp_path / "next.toml").write_text(BLOCK)
        os.symlink("next.toml", "draft")
        os.replace("draft", "current.toml")
        monkeypatch.chdir("/")
        assert decided(guard.run())[0] == "block"
