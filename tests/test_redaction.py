import json
import re
import string
from collections import OrderedDict, namedtuple
from dataclasses import dataclass

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from pydantic import BaseModel, Field

from taintguard import Redactor
from tests.support import EVIL_SPACED, noise, token

redact = Redactor().redact
HEX, UPPER = "0123456789abcdef", string.ascii_uppercase + string.digits
PASSWORD = "s3" + noise(8)

TOKENS = {
    **{prefix: prefix + noise(16, UPPER) for prefix in ("AKIA", "ASIA")},
    **{
        prefix: prefix + noise(length)
        for prefix, length in [
            *[("AIza", 35), ("ya29.", 60), ("GOCSPX-", 28), ("hvs.", 90), ("ABSK", 100), ("abc8Q~", 34)],
            *[("sk-", 48), ("sk-proj-", 120), ("sk-ant-api03-", 95), ("hf_", 34), ("gsk_", 52), ("xai-", 80)],
            *[("ghp_", 36), ("ghs_", 36), ("github_pat_", 82), ("glpat-", 20), ("npm_", 36), ("pypi-Ag", 90)],
            *[("sk_live_", 24), ("rk_test_", 99), ("whsec_", 32), ("sq0atp-", 22), ("xoxb-1234567890-", 24)],
            *[("xapp-1-A0-", 40), ("123456789:AA", 33), ("ATATT", 150), ("dckr_pat_", 27), ("nvapi-", 64)],
        ]
    },
    **{
        prefix: prefix + noise(n, HEX)
        for prefix, n in [("dop_v1_", 64), ("shpat_", 32), ("SK", 32), ("dapi", 32)]
    },
    "sendgrid": f"SG.{noise(22)}.{noise(43)}",
    "discord": f"M{noise(23)}.{noise(6)}.{noise(38)}",
    "jwt": f"eyJ{noise(30)}.eyJ{noise(50)}.{noise(43)}",
    "unsigned jwt": f"eyJ{noise(30)}.eyJ{noise(50)}.",
}


@pytest.mark.parametrize("kind", TOKENS)
def test_tokens(kind):
    for template in ("{}", "é use {} now", "({0},{0})", "a\\n{}", "KEY_{} x", "\x1b[31m{}", "\ud800 {}"):
        assert redact(template.format(TOKENS[kind])) == template.format("[redacted]")


@pytest.mark.parametrize(
    "template",
    [
        "postgresql://app:{}@db/x",
        "redis://:{}@cache:6379",
        "Authorization: Bearer {}",
        "authorization: Basic {}\r\nAccept: */*",
        "curl -H 'Proxy-Authorization: {}' x",
        'log {{"Authorization":["Bearer {}"],"n":1}}',
        "sent with bearer {}.",
        "X-Api-Key: {}",
        "DB_PASSWORD={}\nDB_USER=app",
        "export AWS_SECRET_ACCESS_KEY='{}'",
        "password: {}, user: bob",
        "**Password:** {}",
        "connect(password={}, user=bob)",
        'client_secret = "{}"',
        "{{'apiKey': '{}', 'n': 1}}",
        'x {{\\"token\\":\\"{}\\"}}',
        "os.environ['API_TOKEN'] = '{}'",
        "https://api.example/?access_token={}&page=2",
        "Server=db;Pwd={};Uid=app",
        "run --password {} -v",
        "run --token {}.",
        '{{"cmd": "run --token {}", "n": 1}}\n{{"n": 2}}\n',
        'API_KEY: str = "{}"',
        'api_key = """{}"""',
        "<password>{}</password>",
        "Authorization: SSWS {}",
        "{{b'authorization': b'Basic {}'}}",
        '[["X-Api-Key", "{}"], ["Accept", "text"]]',
        '{{"name": "DB_PASSWORD", "value": "{}"}}',
        "DB_PASSWORD_PROD={}",
        "curl -s -u admin:{} https://acme.example/",
        "My password is {}.",
        "the wifi password is '{}' here",
    ],
)
def test_secrets_known_by_what_stands_before_them(template):
    clean = redact(template.format(PASSWORD))
    assert clean == template.format("[redacted]")
    assert redact(clean) is clean


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("password=swordfish", "password=[redacted]"),
        ("DB_PASSWORD=correct_horse", "DB_PASSWORD=[redacted]"),
        ("my password is swordfish", "my password is [redacted]"),
        ('password: "two words"', 'password: "[redacted]"'),
        ("mysql://root:p@ss#w?rd@db/x", "mysql://root:[redacted]@db/x"),
        ("postgres://app:ab/c+d@db/x", "postgres://app:[redacted]@db/x"),
        ("password=ab'c1", "password=[redacted]"),
        (f"AZURE_OPENAI_KEY={noise(32, HEX)}", "AZURE_OPENAI_KEY=[redacted]"),
        ('{"password": 1}\n{"n": 2}', '{"password": "[redacted]"}\n{"n": 2}'),
        ("Cookie: a=b; sid=c", "Cookie: [redacted]"),
        (
            f"https://hooks.slack.com/services/T0/B0/{noise(24)}",
            "https://hooks.slack.com/services/[redacted]",
        ),
    ],
)
def test_passwords_of_any_shape(text, expected):
    assert redact(text) == expected


@pytest.mark.parametrize(
    "text",
    [
        "token = next_token",
        "max_tokens=4096",
        "Bearer ${API_TOKEN}",
        "Authorization: Bearer ${API_TOKEN}",
        "Authorization: Bearer <token>",
        'headers = {"Authorization": f"Bearer {token}"}',
        "123e4567-e89b-12d3-a456-426614174000",
        "commit " + noise(40, HEX),
        "password = os.environ['DB_PASSWORD']",
        "api_key=settings.api_key",
        "token = get_token()",
        "def login(password: str, token: str | None = None):",
        "if password == other:",
        "password: ********",
        "API_KEY=sk-...abcd",
        "API_KEY=your_key_here",
        "ghp_" + "x" * 36,
        "password: {{ vault.password }}",
        "postgresql://app:${PASSWORD}@db/x",
        "https://acme.example:8443/@bob",
        "https://acme.example:8443?to=bob@acme.example",
        "next_page_token=" + noise(20),
        "PWD=/home/app GOOGLE_APPLICATION_CREDENTIALS=/etc/gcp.json",
        'print("token: " + t + "!"); input("Password: ") + foo("x")',
        "self.password = pw; token = oauth2_token; Client(API_KEY=API_KEY); token = $this->token",
        'password: String, token: CancellationToken, credentials: "include"',
        '"Authorization": `Bearer ${t}`',
        '{"tests_pass": 12, "prior_authorization": "approved", "fields": ["token", "username"]}',
        "Password: must be long. Use --password to set it.",
        "The password is required. My password is too short.",
        "The bearer presents this letter. Authorization: pending",
        "The secret: patience.",
        "risk-assessment-framework-for-task-management",
        "pk_live_" + noise(24),
        "-----BEGIN " + "PRIVATE KEY-----\n...\n-----END " + "PRIVATE KEY-----",
        "password=[redacted], Bearer [redacted], https://app:[redacted]@db, Authorization: Basic [redacted]",
        '{"password": "[redacted]", "token": null, "max_tokens": 5, "has_secret": true}',
        "4111 1111 1111 1111 and 078-05-1120",
    ],
)
def test_what_is_no_secret_is_returned_itself(text):
    assert redact(text) is text


@pytest.mark.parametrize("form", ["PKCS8", "TraditionalOpenSSL", "OpenSSH"])
@pytest.mark.parametrize("encrypted", [False, True])
def test_a_whole_private_key_goes(form, encrypted):
    lock = serialization.NoEncryption()
    if encrypted and form != "OpenSSH":
        lock = serialization.BestAvailableEncryption(b"test")
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.private_bytes(
        serialization.Encoding.PEM, getattr(serialization.PrivateFormat, form), lock
    ).decode()
    for spelling in (pem, pem.replace("\n", "\r\n"), pem.replace("\n", " ")):
        assert redact(f"a {spelling.strip()} b {spelling.strip()} c") == "a [redacted] b [redacted] c"
    assert json.loads(redact(json.dumps({"file": pem}))) == {"file": "[redacted]\n"}
    assert redact(pem[: pem.index("-----END")] + "That is all.") == "[redacted]\nThat is all."


def test_json_text_still_parses_and_keeps_its_layout():
    bearer = "Bearer abc123" + "def456"
    text = json.dumps({"headers": {"Authorization": [bearer], "n": 1}, "end": "ok"}, separators=(",", ":"))
    assert redact(text) == '{"headers":{"Authorization":["[redacted]"],"n":1},"end":"ok"}'
    text = '{ "password": 1234, "n": 1.10,\n "a": [{"token": "t"}, "kept"], "b": "{\\"secret\\": \\"s\\"}" }'
    assert redact(text) == (
        '{ "password": "[redacted]", "n": 1.10,\n "a": [{"token": "[redacted]"}, "kept"], '
        '"b": "{\\"secret\\": \\"[redacted]\\"}" }'
    )
    assert redact(f'["\\u0067{token()[1:]}"]') == '["[redacted]"]'


@pytest.mark.parametrize("last", ["z", "\u00e9"])
def test_a_password_whose_quote_never_closes_goes_to_its_last_character(last):
    assert redact(f"password=b'{PASSWORD}{last} next").endswith("'[redacted] next")


@pytest.mark.parametrize("joint", "&;")
@pytest.mark.parametrize("first", ["token=none", "page_token=2", "token=", "n=1"])
def test_no_parameter_hides_those_after_it(first, joint):
    def query(secret, last):
        names = ["client_secret", "api_key", "access_token", "password", "db_password"]
        return joint.join([first, *(f"{name}={secret}" for name in names), "n=1", f'password="{last}"'])

    assert redact(query(PASSWORD, f"{PASSWORD} too")) == query("[redacted]", "[redacted]")


@pytest.mark.parametrize("before", ["", "token=2&"])
def test_only_a_parameters_name_ends_a_password(before):
    query = before + "password={}&citt\u00e0=Roma"
    assert redact(query.format(f"{PASSWORD}&\u20ac=x1")) == query.format("[redacted]")


def test_code_without_spaces_does_not_hide_a_password():
    call = "connect(token=get(a),secret=b[0],password='{}')"
    assert redact(call.format(PASSWORD)) == call.format("[redacted]")


def test_a_token_at_the_end_of_a_megabyte():
    prose = "Nothing to see here. " * 50_000
    assert redact(prose + token()) == prose + "[redacted]"


@dataclass(frozen=True, slots=True)
class Login:
    user: str
    password: str


class LoginModel(BaseModel, frozen=True):
    user: str
    password: str = Field(max_length=9)


Row = namedtuple("Row", "user password")


@pytest.mark.parametrize(
    "make",
    [
        lambda secret: {"user": "bob", "password": secret},
        lambda secret: OrderedDict(a=[{"clientSecret": {"value": secret, "kind": "text"}}]),
        lambda secret: [("X-Api-Key", secret), ("Accept", "text")],
        lambda secret: {"api_keys": {"acme": secret}, "env": [{"name": "DB_PASSWORD", "value": secret}]},
        lambda secret: Login("bob", secret),
        lambda secret: LoginModel.model_construct(user="bob", password=secret),
        lambda secret: Row("bob", secret),
        lambda secret: {"credentials": frozenset({secret})},
        lambda secret: b"\xff password=" + secret.encode(),
    ],
)
def test_structures_keep_their_type_and_the_original_is_untouched(make):
    original = make("hunter2")
    clean = redact(original)
    assert (type(clean), clean) == (type(original), make("[redacted]"))
    assert original == make("hunter2")
    assert redact(clean) is clean


def test_secret_keys_are_masked_without_losing_an_entry():
    assert redact({token(): 1, TOKENS["AKIA"]: 2}) == {"[redacted]": 1, "[redacted] (2)": 2}


def test_patterns_of_the_users_own_come_on_top():
    own = Redactor(patterns=[r"EMP-\d+", re.compile("red", re.IGNORECASE), "z*"]).redact
    clean = own(f"EMP-12 RED {token()}")
    assert clean == "[redacted] [redacted] [redacted]"
    assert own(clean) is clean
    with pytest.raises(ValueError, match=r"patterns\[1\] is not a regular expression"):
        Redactor(patterns=["a", "("])
    with pytest.raises(TypeError, match="list"):
        Redactor(patterns="abc")


def test_cards_and_national_ids_are_opt_in():
    personal = Redactor(cards=True, national_ids=True).redact
    for number in (
        "4111 1111 1111 1111",
        "5555-5555-5555-4444",
        "378282246310005",
        "078-05-1120",
        "AB 12 34 56 C",
    ):
        assert personal(f"no. {number}, 12/30") == "no. [redacted], 12/30"
    assert personal({"n": 4111111111111111}) == {"n": "[redacted]"}
    for text in (
        EVIL_SPACED,
        "DE95 4111 1111 1111 1111 00",
        "AT61 4111 1111 1111 1111",
        "4111 1111 1111 1112",
    ):
        assert personal(text) is text


def test_padding_does_not_hide_a_secret_in_json():
    padding, escaped = " " * 100, token().replace("_", "\\u005f")
    assert Redactor().redact(f'{padding}["{escaped}"]') == f'{padding}["[redacted]"]'


def test_a_long_blob_that_holds_a_tokens_shape_by_chance_is_left_whole():
    blobs = [f"{noise(500)}-{token()}", f"a_{token()}-{noise(500)}"]
    assert Redactor().redact(blobs) is blobs
    assert token() not in Redactor().redact(f"{noise(500)} KEY_{token()} {noise(500)}")
