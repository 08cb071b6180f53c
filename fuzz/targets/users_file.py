"""The users file. Whatever is read from it can be written back."""

from cordwood.service.access.scram import DIGESTS, Credential
from cordwood.service.access.users import ROLES, User, encode_users, read_users
from cordwood_client.errors import InvalidConfig
from targets.inputs import saved


def seeds():
    credentials = dict.fromkeys(DIGESTS, Credential(b"salt", 4096, b"stored", b"server"))
    for role in ROLES.values():
        text = encode_users({"ann": User(role, credentials), "bob": User(role, credentials)})
        yield text.encode()
    yield text.encode("utf-16")


def check(data):
    try:
        users = read_users(saved(data))
    except InvalidConfig:
        return
    assert read_users(saved(encode_users(users).encode())) == users
