"""The users file: JSON with each user's role and salted hashes, and never a password."""

import base64
import json
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cordwood.service.access.principals import Role
from cordwood.service.access.scram import DIGESTS, SALT_BYTES, Credential, derive
from cordwood_client.errors import InvalidConfig

ROLES = {role.label: role for role in Role}
_ITERATIONS = range(4096, 16385)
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
            **{mechanism: _text(each) for mechanism, each in user.credentials.items()},
        }
        for name, user in sorted(users.items())
    }
    return json.dumps({"users": entries}, indent=2) + "\n"


def _text(credential: Credential) -> str:
    parts = (credential.salt, credential.stored_key, credential.server_key)
    return ":".join([str(credential.iterations), *(base64.b64encode(part).decode() for part in parts)])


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
        return User(role, _credentials(entry))
    except _MALFORMED:
        raise _invalid(path, f"a password hash of {name!r} is missing or damaged") from None


def _credentials(entry: Mapping[str, str]) -> dict[str, Credential]:
    credentials = {}
    for mechanism in DIGESTS:
        iterations, *parts = entry[mechanism].split(":")
        salt, stored_key, server_key = (base64.b64decode(part, validate=True) for part in parts)
        if int(iterations) not in _ITERATIONS:
            raise ValueError(iterations)
        credentials[mechanism] = Credential(salt, int(iterations), stored_key, server_key)
    return credentials
