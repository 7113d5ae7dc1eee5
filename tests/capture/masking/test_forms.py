"""Secrets in the files and commands that agents read, and ordinary text that resembles them."""

import json
import lzma
import random
import string
import sysconfig
from pathlib import Path

import pytest

from mellow.capture.masking.masker import TOKEN, Masker
from tests.support.paths import SHARED

PUBLISHED = SHARED / "secrets" / "forms.jsonl.xz"

# `§` stands for a random value.
FORMS = [
    "export SLACK_TOKEN_STAGING=§",
    "ENV NPM_TOKEN §",
    '$env:AZURE_CLIENT_SECRET = "§"',
    "set -gx STRIPE_KEY §",
    "PASSWORD ?= §",
    "password: ${DB_PASSWORD:-§}",
    "SECRET_KEY=django-insecure-7(a&b)=c;<§*%",
    "spring.datasource.password=§",
    "password: |\n  §\nother: 1",
    "api_keys:\n  - first\n  - §",
    "secrets:\n  mailgun: §",
    "apiVersion: v1\ndata:\n  DATABASE_URL: §\nkind: Secret\nmetadata:\n  name: shop",
    '{"apiVersion": "v1", "data": {"tls.crt": "§"}, "kind": "Secret"}',
    "     3→kind: Secret\n     4→stringData:\n     5→  dsn: §",
    '{"value": "§", "key": "SENTRY_TOKEN"}',
    '{"db_password": {"sensitive": true, "type": "string", "value": "§"}}',
    '{"authentication": {"type": "api_key", "key": "§"}}',
    "client-key-data: §",
    '<property name="password" value="§"/>',
    '<string name="maps_api_key">§</string>',
    "<wsse:Password><![CDATA[§]]></wsse:Password>",
    "<key>APIKey</key>\n<string>§</string>",
    "<name>fs.s3a.secret.key</name>\n<value>§</value>",
    '<input type="password" value="§">',
    "User name,Access key ID,Secret access key\nci,abc,§\n",
    " id | name | api_key\n----+------+------\n  1 | ann  | §\n",
    "NAME    TOKEN     AGE\nci      §    3d\n",
    "| password | `§` |",
    "mysql -u root -p§ shop",
    "sshpass -p '§' ssh a@b",
    "docker login -u ann -p § registry",
    "echo § | docker login --password-stdin",
    "sqlplus scott/§@db",
    "aws configure set aws_secret_access_key §",
    "kubectl create secret generic a --from-literal=password=§",
    'config.setPassword("§");',
    'key = os.getenv("API_KEY", "§")',
    "const key = process.env.API_KEY || '§';",
    'smtp.login("ann@example.com", "§")',
    'DriverManager.getConnection(url, "sa", "§")',
    '#define WIFI_PASSWORD "§"',
    'api_key <- "§"',
    "A temporary password is generated for root@localhost: §",
    "Your new API key is §. Keep it safe.",
    "PresharedKey = §=",
    'lines = ["-----BEGIN PRIVATE KEY-----", "§§§", "-----END PRIVATE KEY-----"]',
    "key.pem-7-§§§\nkey.pem-8------END EC PRIVATE KEY-----",
    "-----BEGIN PGP PRIVATE KEY BLOCK-----\nVersion: 2\n\n§§§\n",
    "Private-Lines: 1\n§§§\nPrivate-MAC: 00",
    "ann:$2y$05$§§",
    '\x1b[34;1m"token"\x1b[0m: \x1b[0;32m"§"\x1b[0m',
]
CHOSEN_BY_PEOPLE = {
    "db:\r\n  password: §\r\n  port: 5432": ["swordfish", "84736251", "Red-Apple-Tree"],
    "[client]\npassword = §\n": ["swordfish", "Winter2024!"],
    "Server=db;Uid=sa;Pwd=§;Encrypt=yes": ["swordfish", "Win&ter(24"],
    "host=db user=ann password=§ dbname=shop": ["swordfish"],
    '{"password": "§"}': ["Tr4{vel9}[2t", "<k8>Qz7!mPw2"],
    'jwt.sign(payload, "§")': ["Winter2024!"],
    'process.env.JWT_SECRET || "§"': ["Winter2024!"],
    "SMTP_PASS=§": ["swordfish"],
    "passphrase: §\n": ["correct horse battery staple"],
    "<password>§</password>": ["sword fish"],
    "The password is § for now": ["Winter2024!"],
    "ALTER USER ann PASSWORD '§';": ["swordfish"],
}
NO_SECRETS = [
    "https://h/stock?code=SKU-10042&key=PROJ-1234",
    "https://h/cart?code=BLACKFRIDAY2024",
    '{"state": "failed", "code": "E10042_TIMEOUT"}',
    '{"license_key": "apache-2.0", "base_token": "WETH", "app_key": "checkout"}',
    'SESSION_KEY = "cart_items_2"',
    '{"prompt_cache_key": "7f3a9c1e-5b2d-4e8f-a6c4-9d1b3e5f7a2c"}',
    '{"content": "What is your password?", "id": "call_Zk8qW3vXp7Lm2Rt9aB4c"}',
    '{"credentials": {"client_id": "Zk8qW3vXp7Lm2Rt9aB4c"}}',
    "password_file: /run/secrets/db_password\nsecretName: shop-tls",
    "The secret is lost. Delete /home/ann/notes/7f3a9c1e5b2d4e8fa6c49d1b3e5f7a2c.",
    '{"lines": ["config[\'password\'] = ", 1], "next": "a"}',
    "argon2/_password_hasher.py,sha256=Zk8qW3vXp7Lm2Rt9aB4cZk8qW3vXp7Lm2Rt9aB4c,2416",
    "  registry-auth-token: 3.3.2\nx/text v0.2.0 h1:Zk8qW3vXp7Lm2Rt9aB4cZk8qW3vXp7Lm2Rt9aB4c=",
    '{"password": "Mot de passe", "forgot_password": "Passwort vergessen?"}',
    '{"key": "4bf92f3577b34da6a3ce929d0e0e4736", "doc_count": 3}',
    "postgres://user:password@localhost/shop",
    "def login(password):\n    password = password.strip()\n    secret: bytes\n",
    "Args:\n    password: the password to use\n",
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIZk8qW3vXp7Lm2Rt9aB4cZk8qW3vXp7Lm2Rt9aB4c ann",
    '{"signature": "EqZk8qW3vXp7Lm2Rt9aB4cQw8ErTy2UiOp4AsDf6GhJk-sk-Zk8qW3vXp7Lm2Rt9aB4c"}',
]


def at_each_depth(text):
    """As it is, as a tool's result, and as a result that is itself JSON."""
    for depth in range(3):
        masked = Masker(b"key", {}).text(text)
        for _ in range(depth):
            masked = json.loads(masked)["content"]
        yield masked
        text = json.dumps({"role": "tool", "content": text})


def shows_a_part(masked, secret):
    return any(secret[at : at + 8] in masked for at in range(len(secret) - 7))


@pytest.mark.parametrize("form", FORMS, ids=lambda form: form[:40])
def test_a_random_value_is_masked_in_any_common_syntax(form):
    draw = random.Random(form)
    for _ in range(5):
        secret = "".join(draw.choices(string.ascii_letters + string.digits, k=22))
        for masked in at_each_depth(form.replace("§", secret)):
            assert not shows_a_part(masked, secret)


@pytest.mark.parametrize("form", CHOSEN_BY_PEOPLE)
def test_the_whole_of_a_chosen_password_is_masked_and_no_more(form):
    for secret in CHOSEN_BY_PEOPLE[form]:
        for masked in at_each_depth(form.replace("§", secret)):
            assert TOKEN.sub("§", masked) == form


@pytest.mark.parametrize("text", NO_SECRETS, ids=lambda text: text[:40])
def test_what_only_resembles_a_secret_stays(text):
    assert set(at_each_depth(text)) == {text}


@pytest.mark.skipif(not PUBLISHED.exists(), reason="../shared/secrets is absent")
def test_every_form_of_the_shared_sample_is_masked():
    with lzma.open(PUBLISHED) as lines:
        forms = list(map(json.loads, lines))
    leaked = [
        form["name"]
        for form in forms
        if any(shows_a_part(masked, form["secret"]) for masked in at_each_depth(form["text"]))
    ]
    assert (len(forms), leaked) == (70, [])


@pytest.mark.slow
def test_under_one_source_file_in_two_hundred_gets_a_mask():
    files = sorted(Path(sysconfig.get_path("purelib")).rglob("*.py"))
    sample = random.Random(1).sample(files, 3000)
    results = (json.dumps({"content": path.read_text(errors="replace")}) for path in sample)
    masked = sum(bool(Masker(b"key", {}).find(result.encode())) for result in results)
    assert masked < len(sample) / 200


def test_scraps_of_the_forms_never_break_masking_or_the_json_around_them():
    draw = random.Random(1)
    texts = [form.replace("§", "Zk8qW3vXp7Lm2Rt9aB4c") for form in FORMS] + NO_SECRETS
    for _ in range(1500):
        scraps = [text[draw.randrange(12) : draw.randrange(90)] for text in draw.sample(texts, 3)]
        text = draw.choice(["", " ", "\n", '"', "\\", "é"]).join(scraps)
        document = json.dumps({"content": text, "role": "tool"}, ensure_ascii=draw.random() < 0.5)
        masker = Masker(b"key", {})
        masker.text(text)
        assert json.loads(masker.text(document)).keys() == {"content", "role"}, document
