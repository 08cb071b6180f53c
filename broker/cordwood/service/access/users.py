"""The users file: JSON with each user's role and salted hashes, and never a password."""

import base64
import json
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from cordwood.service.access.roles import Role
from cordwood.service.access.scram import DIGESTS, SALT_BYTES, Credential, derive
from cordwood_client.errors import InvalidConfig

ROLES = {role.label: role for role in Role}
_ITERATIONS = range(4096, 16385)


class User(NamedTuple):
    role: Role
    credentials: Mapping[str, Credential]


def new_user(role: Role, password: str) -> User:
    return User(role, {name: derive(name, password, secrets.token_bytes(SALT_BYTES)) for name in DIGESTS})


def read_users(path: Path) -> dict[str, User]:
    try:
        stored = json.loads(path.read_bytes())
        return {name: _user(entry) for name, entry in stored["users"].items()}
    except OSError as error:
        raise InvalidConfig(
            f"Cannot read the users file {path}: {error.strerror}. Make it with: "
            "cordwood users FILE --add NAME"
        ) from None
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise InvalidConfig(
            f"{path} is not a valid users file. Change it only with: cordwood users"
        ) from None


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


def _user(entry: Mapping[str, str]) -> User:
    credentials = {}
    for mechanism in DIGESTS:
        iterations, *parts = entry[mechanism].split(":")
        salt, stored_key, server_key = (base64.b64decode(part, validate=True) for part in parts)
        if int(iterations) not in _ITERATIONS:
            raise ValueError(iterations)
        credentials[mechanism] = Credential(salt, int(iterations), stored_key, server_key)
    return User(ROLES[entry["role"]], credentials)
