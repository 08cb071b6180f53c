"""`cordwood users`: the file that `cordwood.users.file` names."""

import argparse
import getpass
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

from cordwood.service.access.users import ROLES, User, encode_users, new_user, read_users
from cordwood_client.errors import InvalidConfig
from cordwood_client.tools.arguments import Parser
from cordwood_client.tools.runner import run

_NAME = re.compile(r"[\w.@+-]{1,128}")


def main(argv: list[str]) -> int:
    parser = Parser(
        "users", "List or change who may sign in. Running brokers take changes up within a second."
    )
    parser.add_argument("file", type=Path, metavar="FILE", help="the users file; --add creates it")
    action = parser.add_mutually_exclusive_group()
    action.add_argument(
        "--add", metavar="NAME", help="add a user or set a password, read from the terminal or stdin"
    )
    action.add_argument("--alter", metavar="NAME", help="give a user another --role")
    action.add_argument("--delete", metavar="NAME", help="remove a user")
    parser.add_argument("--role", choices=list(ROLES), help="a new user is read-only unless this is given")
    parser.add_argument("--json", action="store_true", help="print the users as JSON")
    arguments = parser.parse(argv)
    if arguments.alter and not arguments.role:
        parser.error("--alter needs --role")
    if arguments.role and not (arguments.add or arguments.alter):
        parser.error("--role goes with --add or --alter")
    return run(lambda: _apply(arguments))


def _apply(arguments: argparse.Namespace) -> None:
    path: Path = arguments.file
    users = {} if arguments.add and not path.exists() else read_users(path)
    before = dict(users)
    if (name := arguments.add) is not None:
        if not _NAME.fullmatch(name):
            raise InvalidConfig(f"{name!r} cannot be a user's name. Use letters, digits and . _ - + @.")
        role = ROLES[arguments.role or (users[name].role.label if name in users else "read-only")]
        users[name] = new_user(role, _password(name))
    elif (name := arguments.alter or arguments.delete) is not None:
        if name not in users:
            raise InvalidConfig(f"{path} has no user {name!r}. It has: {', '.join(users) or 'nobody'}.")
        user = users.pop(name)
        if arguments.alter:
            users[name] = user._replace(role=ROLES[arguments.role])
    if users != before:
        _write(path, users)
    roles = {name: user.role.label for name, user in sorted(users.items())}
    print(
        json.dumps(roles) if arguments.json else "\n".join(f"{name}\t{role}" for name, role in roles.items())
    )


def _password(name: str) -> str:
    try:
        if sys.stdin.isatty():
            password = getpass.getpass(f"Password for {name}: ")
            if getpass.getpass("Again: ") != password:
                raise InvalidConfig("The two passwords differ. Nothing was changed.")
        else:
            password = sys.stdin.buffer.readline().decode("utf-8-sig").rstrip("\r\n")
    except (EOFError, UnicodeDecodeError):
        password = ""
    if not password or "\0" in password:
        raise InvalidConfig(
            "Give a password of UTF-8 text, typed or as one line on stdin. Nothing was changed."
        )
    return password


def _write(path: Path, users: dict[str, User]) -> None:
    """In one step, since brokers read the file at any moment. A new one is for its owner's eyes only."""
    target = path.resolve()
    with tempfile.NamedTemporaryFile(
        "w", dir=target.parent, prefix=f".{target.name}.", delete=False
    ) as draft:
        try:
            draft.write(encode_users(users))
            draft.flush()
            os.fsync(draft.fileno())
            if target.exists():
                shutil.copymode(target, draft.name)
                if os.geteuid() == 0:
                    os.chown(draft.name, target.stat().st_uid, target.stat().st_gid)
            os.replace(draft.name, target)
        finally:
            Path(draft.name).unlink(missing_ok=True)
