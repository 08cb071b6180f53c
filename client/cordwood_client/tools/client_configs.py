"""What `cordwood configs` does for users and clients: their quotas, and users' passwords."""

import re
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import TYPE_CHECKING

from cordwood_client.errors import InvalidConfig
from cordwood_client.tools.arguments import notice
from cordwood_client.tools.reports import print_json
from cordwood_client.tools.tables import printable
from cordwood_client.units import parse_size

if TYPE_CHECKING:
    from cordwood_client.blocking import Admin

ALL = ""
"""In place of a name: each that has any. None is the default."""
Entity = Mapping[str, str | None]

_NOUNS = {"user": "user-principal", "client-id": "client-id"}
_IDLE_QUOTAS = ("request_percentage", "controller_mutation_rate")
_CREDENTIAL = re.compile(r"(?s)(?:iterations=(\d{1,9}),)?password=(.*?)(?:,iterations=(\d{1,9}))?")
_PLAIN_DOUBLES_BELOW = 10**7


def alter(admin: "Admin", entity: Entity, config: Mapping[str, str], delete: Sequence[str]) -> str:
    """Returns what Kafka's tool would say."""
    passwords = {key: _credential(key, text) for key, text in config.items() if _is_scram(key)}
    user, dropped = entity.get("user"), [key for key in delete if _is_scram(key)]
    if (passwords or dropped) and (user is None or len(entity) > 1):
        raise InvalidConfig("A password belongs to one user. Give --user NAME alone.")
    for key in {*config, *delete}.intersection(_IDLE_QUOTAS):
        notice(f"Note: Cordwood has no {key}, so that has no effect.")
    rates = {
        key: parse_size(text.removesuffix(".0"))
        for key, text in config.items()
        if not _is_scram(key) and key not in _IDLE_QUOTAS
    }
    unset = [key for key in delete if not _is_scram(key) and key not in _IDLE_QUOTAS]
    if rates or unset:
        admin.alter_quotas(entity, rates, delete=unset)
    if user and dropped:
        admin.delete_user(user, dropped)
    for mechanism, (password, iterations) in passwords.items():
        admin.set_password(user or "", password, [mechanism], iterations)
    kind, name = next(iter(entity.items()))
    noun = kind.removesuffix("-id")
    what = (
        f"default config for {noun}s in the cluster"
        if name is None
        else f"config for {noun} {printable(name)}"
    )
    return f"Completed updating {what}."


def describe(admin: "Admin", wanted: Entity) -> None:
    for entity, rates in _quotas(admin, wanted):
        names = (
            f"the default {noun}" if entity[kind] is None else f"{noun} '{entity[kind]}'"
            for kind, noun in _NOUNS.items()
            if kind in entity
        )
        values = ", ".join(f"{key}={_as_java_prints(rate)}" for key, rate in sorted(rates.items()))
        print(printable(f"Quota configs for {', '.join(names)} are {values}"))
    for user, credentials in _users(admin, wanted).items():
        values = ", ".join(f"{mechanism}=iterations={count}" for mechanism, count in credentials.items())
        print(f"SCRAM credential configs for user-principal '{user}' are {values}")


def describe_as_json(admin: "Admin", wanted: Entity) -> None:
    quotas = [{"entity": entity, "rates": rates} for entity, rates in _quotas(admin, wanted)]
    print_json({"quotas": quotas, "users": _users(admin, wanted)})


def _quotas(admin: "Admin", wanted: Entity) -> list[tuple[Entity, Mapping[str, int]]]:
    return [
        (entity, rates)
        for entity, rates in admin.list_quotas()
        if entity.keys() == wanted.keys()
        and all(name in (ALL, entity[kind]) for kind, name in wanted.items())
    ]


def _users(admin: "Admin", wanted: Entity) -> dict[str, Mapping[str, int]]:
    users = admin.list_users() if wanted.keys() == {"user"} else {}
    return {user: credentials for user, credentials in users.items() if wanted["user"] in (ALL, user)}


def _is_scram(key: str) -> bool:
    return key.upper().startswith("SCRAM-")


def _credential(key: str, text: str) -> tuple[str, int | None]:
    if found := _CREDENTIAL.fullmatch(text):
        return found[2], int(count) if (count := found[1] or found[3]) else None
    raise InvalidConfig(f"Write it as {key}=[password=SECRET] or {key}=[iterations=8192,password=SECRET].")


def _as_java_prints(rate: int) -> str:
    if rate < _PLAIN_DOUBLES_BELOW:
        return f"{rate}.0"
    digits, _, exponent = f"{Decimal(rate).normalize():E}".partition("E+")
    return f"{digits}{'.0' * ('.' not in digits)}E{exponent}"
