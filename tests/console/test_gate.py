"""Who is let in, over HTTP."""

import httpx
import pytest

from taintguard.console.gate import MAX_BODY


def get(url, **options):
    return httpx.get(url, trust_env=False, **options)


def test_the_token_is_exchanged_for_a_cookie_that_other_ports_are_not_sent(url):
    answer = get(url)
    root, cookie = answer.headers["location"].rstrip("/"), answer.headers["set-cookie"]
    assert url.startswith("http://127.0.0.1:")
    assert len(root) > 16
    assert set(cookie.split("; ")[1:]) == {"HttpOnly", f"Path={root}", "SameSite=strict"}
    assert url.partition("token=")[2] not in cookie + root


def test_nothing_is_served_without_it(url, client):
    start, _, token = url.partition("?token=")
    for address in (
        start,
        url[:-1],
        f"{start}?token=é",
        client.base_url,
        f"{client.base_url}static/base.css",
    ):
        answer = get(address, headers={"cookie": f"taintguard={token}"})
        assert (answer.status_code, "set-cookie" in answer.headers) == (403, False)
        assert client.base_url.path not in answer.text


def test_the_host_must_be_exact(url, client):
    port = client.base_url.port
    for host in (f"evil.example:{port}", f"127.0.0.1.evil.example:{port}", "127.0.0.1", "127.0.0.1:1"):
        assert client.get("", headers={"host": host}).status_code == 400
        assert get(url, headers={"host": host}).status_code == 400
    assert get(url, headers={"host": f"localhost:{port}"}).status_code == 303


def test_a_form_needs_its_token_and_our_origin(client, admin):
    form = {"id": admin.revoke(origin="web").id, "csrf": client.csrf}
    for fields, headers in [
        ({"csrf": ""}, {}),
        ({"csrf": "é" + client.csrf}, {}),
        ({}, {"origin": "http://127.0.0.1:1"}),
        ({}, {"origin": "null"}),
        ({}, {"origin": "null", "sec-fetch-site": "same-site"}),
        ({}, {"sec-fetch-site": "cross-site"}),
    ]:
        assert client.post("undo", data=form | fields, headers=headers).status_code == 403
    assert client.get("undo", params=form).status_code == 405
    assert client.post("undo", data=form | {"more": "x" * MAX_BODY}).status_code == 413
    assert admin.revocations()[0].undone_at is None
    client.post("undo", data=form, headers={"origin": "null", "sec-fetch-site": "same-origin"})
    assert admin.revocations()[0].undone_at


@pytest.mark.parametrize("path", ["", "nowhere", "static/base.css", "../"])
def test_every_answer_has_the_headers(client, path):
    headers = client.get(path).headers
    policy = headers["content-security-policy"]
    assert ("default-src 'none'" in policy, "frame-ancestors 'none'" in policy) == (True, True)
    assert "unsafe" not in policy
    assert (headers["cache-control"], headers["referrer-policy"]) == ("no-store", "no-referrer")
