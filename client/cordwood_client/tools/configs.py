"""`cordwood configs`: describe and alter the settings of topics, brokers, groups, users and clients."""

import argparse
import contextlib
import re
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from itertools import chain, repeat
from typing import TYPE_CHECKING, Any, NamedTuple

from cordwood_client.errors import InvalidConfig, InvalidRequest, UnknownTopicOrPartition
from cordwood_client.model import ConfigEntry
from cordwood_client.properties import read_properties
from cordwood_client.tools import client_configs, connect
from cordwood_client.tools.arguments import Parser, notice, with_plain_numbers
from cordwood_client.tools.idle import add_idle_flags
from cordwood_client.tools.losses import tell_of_change, tell_of_undo
from cordwood_client.tools.reports import WOULD_LOSE_DATA, print_json, print_report
from cordwood_client.tools.runner import run
from cordwood_client.tools.tables import printable

if TYPE_CHECKING:
    from cordwood_client.blocking import Admin

# Kafka's other entity types, by the flag that names one. Cordwood has no settings for them.
_IDLE_TYPES = {"broker-logger": "broker-loggers", "client-metrics": "client-metrics", "ip": "ips"}
_CLIENT_TYPES = {"users": "user", "clients": "client-id"}
_IDLE_GROUP_KEYS = ("share.", "streams.", "errors.")
_COMMA_OUTSIDE_BRACKETS = re.compile(r",(?![^\[]*\])")


class Entity(NamedTuple):
    """A topic, broker or group. No name is all of them or, with `default`, the defaults for all brokers."""

    type: str
    name: str | None = None
    default: bool = False

    @property
    def broker_id(self) -> int | None:
        return None if self.name is None else int(self.name)

    @property
    def own_source(self) -> str:
        """The source of the settings that were made on this entity itself."""
        return f"DYNAMIC_{'DEFAULT_' * self.default}{self.type.upper()}_CONFIG"


def main(argv: list[str], connect_to: connect.Connect = connect.admin) -> int:
    parser = _parser()
    arguments = parser.parse(argv)
    changes = arguments.add_config or arguments.add_config_file or arguments.delete_config
    if arguments.describe == arguments.alter:
        parser.error("Command must include exactly one action: --describe, --alter")
    if arguments.describe and changes:
        parser.error("--add-config, --add-config-file and --delete-config need --alter")
    if arguments.dry_run and not arguments.alter:
        parser.error("--dry-run needs --alter")
    if arguments.alter and not changes:
        parser.error("--alter needs --add-config, --add-config-file or --delete-config")
    if idle := [kind for kind in arguments.entity_type if kind in _IDLE_TYPES.values()]:
        if len(idle) < len(arguments.entity_type) or arguments.topic or arguments.broker:
            parser.error(f"The settings of {idle[0]} cannot be named together with others")
        return run(lambda: _pass_over(idle, arguments))
    action: Callable[[argparse.Namespace], int | None]
    if clients := _clients(parser, arguments):
        action = partial(_for_clients, clients)
    else:
        entity = _entity(parser, arguments)
        if arguments.alter and entity.name is None and not entity.default:
            parser.error("--alter needs --entity-name, or for brokers --entity-default")
        action = partial(_alter if arguments.alter else _describe, entity)
        if arguments.dry_run:
            action = partial(_dry_run, entity, connect_to if entity.type == "topic" else connect.admin)
    if arguments.bootstrap_controller and (arguments.bootstrap_server or arguments.zookeeper):
        parser.error("Only one of --bootstrap-server or --bootstrap-controller can be specified")

    return run(lambda: action(arguments))


def _parser() -> Parser:
    parser = Parser("configs", "Describe or alter settings, quotas and passwords.")
    parser.add_connection_options()
    add = parser.add_argument
    add("--describe", action="store_true", help="show the settings that were made on the entity")
    add("--all", action="store_true", help="with --describe: also those that it inherits")
    add("--alter", action="store_true", help="change settings, all or nothing")
    add("--entity-type", action="append", default=[], metavar="topics|brokers|groups|users|clients")
    names: dict[str, Any] = {"dest": "names", "default": []}
    add("--entity-name", action="append", metavar="NAME", help="one for each --entity-type", **names)
    add("--entity-default", action="append_const", const=None, help="the defaults of that type", **names)
    for flag in ("user", "client"):
        either = parser.add_mutually_exclusive_group().add_argument
        either(f"--{flag}", metavar="NAME", help=f"short for --entity-type {flag}s --entity-name NAME")
        either(
            f"--{flag}-defaults",
            action="store_true",
            help=f"short for --entity-type {flag}s --entity-default",
        )
    which = parser.add_mutually_exclusive_group().add_argument
    which("--topic", metavar="NAME", help="short for --entity-type topics --entity-name NAME")
    which("--group", metavar="ID", help="short for --entity-type groups --entity-name ID")
    which("--broker", metavar="ID", help="short for --entity-type brokers --entity-name ID")
    which("--broker-defaults", action="store_true", help="short for --entity-type brokers --entity-default")
    source = parser.add_mutually_exclusive_group().add_argument
    source("--add-config", action="append", metavar="K=V,K=[A,B]", help="settings to make")
    source("--add-config-file", metavar="FILE", help="a properties file of settings to make")
    add("--delete-config", action="append", metavar="K,K", help="settings to return to their defaults")
    add("--dry-run", action="store_true", help="with --alter: show what would be lost, and exit 3 if any")
    add("--json", action="store_true", help="print the result as JSON")
    add("--force", action="store_true", help=argparse.SUPPRESS)
    for flag, kind in _IDLE_TYPES.items():
        add(
            f"--{flag}",
            dest="entity_type",
            action="append",
            type=partial(_type_of, kind),
            help=argparse.SUPPRESS,
        )
    add("--ip-defaults", dest="entity_type", action="append_const", const="ips", help=argparse.SUPPRESS)
    add("--bootstrap-controller", help=argparse.SUPPRESS)
    add_idle_flags(parser, "--zk-tls-config-file=")
    return parser


def _type_of(kind: str, _name: str) -> str:
    return kind


def _pass_over(kinds: list[str], arguments: argparse.Namespace) -> None:
    if arguments.alter:
        _edits(arguments)
    notice(f"Note: Cordwood has no settings for {' and '.join(kinds)}, so this command has no effect.")
    if arguments.json:
        print_json({"entities": []})


def _clients(parser: Parser, arguments: argparse.Namespace) -> dict[str, str | None]:
    """The user and the client id that are named, if any."""
    kinds = [_CLIENT_TYPES[each] for each in arguments.entity_type if each in _CLIENT_TYPES]
    named: dict[str, str | None] = dict(
        zip(kinds, chain(arguments.names, repeat(client_configs.ALL)), strict=False)
    )
    for flag, kind in (("user", "user"), ("client", "client-id")):
        if (name := getattr(arguments, flag)) is not None or getattr(arguments, f"{flag}_defaults"):
            named[kind] = name
    others = arguments.topic, arguments.broker, arguments.group, arguments.broker_defaults
    if named and (any(others) or len(kinds) < max(len(arguments.entity_type), len(arguments.names))):
        parser.error("Users and clients cannot be named together with others, and take one name each")
    if named and arguments.alter and (arguments.dry_run or client_configs.ALL in named.values()):
        parser.error(
            "--alter needs --entity-name or --entity-default for each of those, and has no --dry-run"
        )
    return named


def _for_clients(entity: dict[str, str | None], arguments: argparse.Namespace) -> int | None:
    with connect.admin(arguments) as admin:
        if arguments.alter:
            done = client_configs.alter(admin, entity, *_edits(arguments))
            if not arguments.json:
                print(done)
                return None
        (client_configs.describe_as_json if arguments.json else client_configs.describe)(admin, entity)
    return None


def _entity(parser: Parser, arguments: argparse.Namespace) -> Entity:
    kind = arguments.entity_type[-1] if arguments.entity_type else ""
    name = next((each for each in reversed(arguments.names) if each is not None), None)
    is_default = None in arguments.names
    names = (name, arguments.topic, arguments.broker, arguments.group)
    if sum(each is not None for each in names) + is_default + arguments.broker_defaults > 1:
        parser.error(
            "Give only one of --entity-name, --entity-default, --topic, --broker and --broker-defaults, "
            "or --group"
        )
    if arguments.topic is not None:
        entity = Entity("topic", arguments.topic)
    elif arguments.broker is not None or arguments.broker_defaults:
        entity = Entity("broker", arguments.broker, arguments.broker_defaults)
    elif arguments.group is not None:
        entity = Entity("group", arguments.group)
    elif kind in ("topics", "brokers", "groups"):
        entity = Entity(kind[:-1], name, is_default)
    else:
        parser.error("Give --entity-type topics or --entity-type brokers, or else --topic or --broker")
    if kind not in ("", f"{entity.type}s"):
        parser.error(f"--entity-type {kind} cannot be used with --{entity.type}")
    if entity.type != "broker" and entity.default:
        parser.error(f"{entity.type.title()}s take their defaults from the brokers: use --broker-defaults")
    if entity.type == "group" and arguments.dry_run:
        parser.error("The settings of a group remove nothing, and have no --dry-run")
    if entity.type == "broker" and entity.name is not None and not entity.name.isdecimal():
        parser.error(f"The entity name for brokers must be a valid integer broker id, found: {entity.name}")
    return entity


def parse_add_config(text: str) -> list[tuple[str, str]]:
    """Read `k=v,k=[a,b]`. The brackets may be left out of `cleanup.policy=compact,delete`."""
    pairs: list[tuple[str, str]] = []
    for part in filter(str.strip, _COMMA_OUTSIDE_BRACKETS.split(text)):
        key, equals, value = (each.strip() for each in part.partition("="))
        if equals and key:
            pairs.append((key, value.removeprefix("[").removesuffix("]")))
        elif pairs and pairs[-1][0].endswith("cleanup.policy") and key in ("compact", "delete"):
            pairs[-1] = (pairs[-1][0], f"{pairs[-1][1]},{key}")
        else:
            raise InvalidConfig(
                'Invalid entity config: all configs to be added must be in the format "key=val". '
                f"{part.strip()!r} is not. Put a value that has commas in brackets: key=[a,b]."
            )
    return pairs


def _edits(arguments: argparse.Namespace) -> tuple[dict[str, str], list[str]]:
    """The settings to make, and those to delete."""
    if arguments.add_config_file is None:
        pairs = parse_add_config(",".join(arguments.add_config or ()))
    else:
        pairs = list(read_properties(arguments.add_config_file).items())
    config = with_plain_numbers(pairs)
    delete = [key.strip() for key in ",".join(arguments.delete_config or ()).split(",") if key.strip()]
    if not config and not delete:
        raise InvalidConfig("No setting is given, so nothing changed. Give at least one key=value.")
    return config, delete


def _rehearse(
    admin: "Admin", entity: Entity, config: dict[str, str], delete: list[str], **how: Any
) -> dict[str, Any]:
    if entity.type == "topic" and entity.name is not None:
        return admin.dry_run_topic_config(entity.name, config, delete=delete, **how)
    return admin.dry_run_broker_config(entity.broker_id, config, delete=delete, **how)


def _dry_run(entity: Entity, connect_to: connect.Connect, arguments: argparse.Namespace) -> int:
    config, delete = _edits(arguments)
    with connect_to(arguments) as admin:
        report = _rehearse(admin, entity, config, delete)
    print_report(report, arguments)
    return WOULD_LOSE_DATA if report["records_lost"] else 0


def _alter(entity: Entity, arguments: argparse.Namespace) -> None:
    config, delete = _edits(arguments)
    if entity.type == "group" and entity.name is not None:
        _alter_group(entity.name, config, delete, arguments)
        return
    with connect.admin(arguments) as admin:
        topic, foreseen = entity.name if entity.type == "topic" else None, {}
        with contextlib.suppress(InvalidConfig, InvalidRequest, UnknownTopicOrPartition):  # The change tells.
            foreseen = _rehearse(admin, entity, config, delete, quick=True)
        if topic is not None:
            overrides = admin.alter_topic_config(topic, config, delete=delete)
        else:
            overrides = admin.alter_broker_config(entity.broker_id, config, delete=delete)
        if tell_of_change(foreseen):
            tell_of_undo(admin, topic, "config", arguments)
    if arguments.json:
        print_json({"type": entity.type, "name": entity.name, "overrides": overrides})
    elif entity.default:
        print("Completed updating default config for brokers in the cluster.")
    elif arguments.zookeeper is not None:
        kind = "topic" if entity.type == "topic" else "brokers"
        print(f"Completed Updating config for entity: {kind} '{entity.name}'.")
    else:
        print(f"Completed updating config for {entity.type} {entity.name}.")


def _alter_group(
    group_id: str, config: dict[str, str], delete: list[str], arguments: argparse.Namespace
) -> None:
    for key in [each for each in config if each.startswith(_IDLE_GROUP_KEYS)]:
        notice(f"Note: Cordwood has no {key}, so that has no effect.")
        del config[key]
    with connect.admin(arguments) as admin:
        overrides = admin.alter_group_config(group_id, config, delete=delete)
    if arguments.json:
        print_json({"type": "group", "name": group_id, "overrides": overrides})
    else:
        print(f"Completed updating config for group {printable(group_id)}.")


def _describe(selected: Entity, arguments: argparse.Namespace) -> None:
    described = []
    with connect.admin(arguments) as admin:
        for entity in _each(admin, selected):
            if entity.type == "topic" and entity.name is not None:
                entries = admin.describe_topic_config(entity.name)
            elif entity.type == "group" and entity.name is not None:
                entries = admin.describe_group_config(entity.name)
            else:
                entries = admin.describe_broker_config(entity.broker_id)
            entries = [each for each in entries if arguments.all or each.source == entity.own_source]
            if arguments.json:
                described.append(
                    {"type": entity.type, "name": entity.name, "config": list(map(asdict, entries))}
                )
            elif entity.default:
                print("Default configs for brokers in the cluster are:", *map(_entry_line, entries), sep="\n")
            else:
                heading = (
                    f"{'All' if arguments.all else 'Dynamic'} configs for {entity.type} {entity.name} are:"
                )
                print(printable(heading), *map(_entry_line, entries), sep="\n")
    if arguments.json:
        print_json({"entities": described})


def _each(admin: "Admin", entity: Entity) -> list[Entity]:
    if entity.name is not None or entity.default:
        return [entity]
    if entity.type == "group":
        names = {*admin.groups_with_config(), *(each.group_id for each in admin.list_groups())}
        return [Entity("group", name) for name in sorted(names) if name]
    if entity.type == "topic":
        return [Entity("topic", topic.name) for topic in admin.describe_topics()]
    return [*(Entity("broker", str(broker.id)) for broker in admin.brokers()), Entity("broker", default=True)]


def _entry_line(entry: ConfigEntry) -> str:
    def shown(value: str | None) -> str:
        return "null" if value is None else value

    synonyms = ", ".join(f"{each.source}:{each.name}={shown(each.value)}" for each in entry.synonyms)
    sensitive = str(entry.sensitive).lower()
    return f"  {entry.name}={shown(entry.value)} sensitive={sensitive} synonyms={{{synonyms}}}"
