"""The users file: JSON with each user's role and salted hashes, and never a password."""

import json
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cordwood.service.access.principals import Role
from cordwood.service.access.scram import DIGESTS, SALT_BYTES, Credential, derive
from cordwood_client.errors import InvalidConfig

ROLES = {role.label: role for role in Role}
_MALFORMED = (ValueError, KeyError, TypeError, AttributeError)


class User(NamedTuple):
    role: Role
    credentials: Mapping[str, Credential]


def new_user(role: Role, password: str) -> User:
    return User(role, {name: derive(name, password, secrets.token_bytes(SALT_BYTES)) for name in DIGESTS})


def read_users(path: Path) -> dict[str, User]:
    try:
        entries = json.loads(path.read_bytes())["users"].items()
    except OSError as error:
        raise InvalidConfig(
            f"Cannot read the users file {path}: {error.strerror}. Make it with: "
            "cordwood users FILE --add NAME"
        ) from None
    except json.JSONDecodeError as error:
        raise _invalid(path, f"line {error.lineno} is not JSON ({error.msg})") from None
    except (*_MALFORMED, RecursionError):
        raise _invalid(path, 'it has no map of "users"') from None
    return {name: _user(path, name, entry) for name, entry in entries}


def encode_users(users: Mapping[str, User]) -> str:
    entries = {
        name: {
            "role": user.role.label,
            **{mechanism: each.as_text() for mechanism, each in user.credentials.items()},
        }
        for name, user in sorted(users.items())
    }
    return json.dumps({"users": entries}, indent=2) + "\n"


def _invalid(path: Path, flaw: str) -> InvalidConfig:
    return InvalidConfig(f"{path} is not a valid users file: {flaw}. Change it only with: cordwood users")


def _user(path: Path, name: str, entry: Mapping[str, str]) -> User:
    if not name.isprintable():
        raise _invalid(path, f"{name!r} cannot be a user's name")
    try:
        role = ROLES[entry["role"]]
    except _MALFORMED:
        raise _invalid(path, f"the role of {name!r} must be one of {', '.join(ROLES)}") from None
    try:
        return User(role, {each: Credential.of(entry[each]) for each in DIGESTS})
    except _MALFORMED:
        raise _invalid(path, f"a password hash of {name!r} is missing or damaged") from None
