import json
import stat
import subprocess

import pytest

from support.broker import CORDWOOD
from support.http_client import request
from support.security import PASSWORDS, Secrets, basic
from support.waiting import eventually


def users(path, *arguments, password=""):
    return subprocess.run(
        [CORDWOOD, "users", path, *arguments], input=password, capture_output=True, text=True
    )


def test_the_file_is_private_and_holds_no_password(tmp_path):
    path = tmp_path / "users.json"
    assert users(path, "--add", "ann", password="tulip-4471\n").stdout == "ann\tread-only\n"
    users(path, "--add", "bo", "--role", "admin", password="tulip-4471\r\n")
    assert json.loads(users(path, "--json").stdout) == {"ann": "read-only", "bo": "admin"}
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "tulip" not in path.read_text()
    ann, bo = json.loads(path.read_text())["users"].values()
    assert ann["SCRAM-SHA-256"] != bo["SCRAM-SHA-256"]


@pytest.mark.parametrize(
    ("arguments", "password", "says"),
    [
        (["--add", "a:b"], "x\n", "cannot be a user's name"),
        (["--add", "ann"], "\n", "Give a password"),
        (["--delete", "ann"], "", "has no user 'ann'"),
        (["--alter", "admin"], "", "--alter needs --role"),
        (["--add", "ann", "--role", "root"], "x\n", "read-write"),
    ],
)
def test_a_mistake_gets_one_line_and_changes_nothing(tmp_path, arguments, password, says):
    path = Secrets(tmp_path).users
    before = path.read_bytes()
    done = users(path, *arguments, password=password)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert says in done.stderr
    assert path.read_bytes() == before


def test_a_running_broker_takes_changes_up(tmp_path):
    secrets = Secrets(tmp_path)
    with secrets.broker("SASL_PLAINTEXT") as broker:

        def status(user, password=None):
            return request(broker, "POST", "/v1/producers", headers=basic(user, password)).status

        assert [status(user) for user in PASSWORDS] == [403, 200, 200]
        users(secrets.users, "--alter", "read-only", "--role", "read-write")
        users(secrets.users, "--add", "admin", password="\ufeffa new one\r\n")
        users(secrets.users, "--delete", "read-write")
        eventually(lambda: [status(user) for user in PASSWORDS] == [200, 401, 401])
        secrets.users.write_text("{")
        eventually(lambda: "The users stay as they were" in broker.log)
        assert status("admin", "a new one") == 200
