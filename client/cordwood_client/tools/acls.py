"""`cordwood acls`: list, add and remove the entries of access lists."""

import argparse
import sys
from collections.abc import Iterable, Iterator
from itertools import product
from typing import TYPE_CHECKING

from cordwood_client.acl import CLUSTER_NAME, OPERATIONS, PATTERN_TYPES, Acl, AclFilter
from cordwood_client.errors import InvalidRequest
from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser, notice
from cordwood_client.tools.idle import add_idle_flags
from cordwood_client.tools.reports import add_json_option, print_json
from cordwood_client.tools.runner import run
from cordwood_client.tools.tables import printable

if TYPE_CHECKING:
    from cordwood_client.blocking import Admin

# For each type of resource: its flag, and the operations that mean something on it, beside ALL.
_RESOURCES = {
    "TOPIC": ("topic", "READ WRITE CREATE DESCRIBE DELETE ALTER DESCRIBE_CONFIGS ALTER_CONFIGS"),
    "GROUP": ("group", "READ DESCRIBE DELETE DESCRIBE_CONFIGS ALTER_CONFIGS"),
    "CLUSTER": (
        "cluster",
        "CREATE CLUSTER_ACTION DESCRIBE_CONFIGS ALTER_CONFIGS IDEMPOTENT_WRITE ALTER DESCRIBE",
    ),
    "TRANSACTIONAL_ID": ("transactional_id", "DESCRIBE WRITE TWO_PHASE_COMMIT"),
    "DELEGATION_TOKEN": ("delegation_token", "DESCRIBE"),
    "USER": ("user_principal", "CREATE_TOKENS DESCRIBE_TOKENS"),
}
_PRODUCER = {
    "TOPIC": ["WRITE", "DESCRIBE", "CREATE"],
    "TRANSACTIONAL_ID": ["WRITE", "DESCRIBE"],
    "CLUSTER": ["IDEMPOTENT_WRITE"],
}
_CONSUMER = {"TOPIC": ["READ", "DESCRIBE"], "GROUP": ["READ"]}
_PATTERN = "ResourcePattern(resourceType={0.resource_type}, name={0.name}, patternType={0.pattern_type})"
_ENTRY = "(principal={0.principal}, host={0.host}, operation={0.operation}, permissionType={0.permission})"
_BY_SPELLING = {each.replace("_", ""): each for each in OPERATIONS[2:]}


def main(argv: list[str]) -> int:
    parser = _parser()
    arguments = parser.parse(argv)
    has_role, has_principal = (
        arguments.producer or arguments.consumer,
        arguments.allow_principal or arguments.deny_principal,
    )
    arguments.cluster = [CLUSTER_NAME] * (arguments.cluster or (arguments.producer and arguments.idempotent))
    for is_wrong, complaint in (
        (
            not (arguments.list or any(_resources(arguments))),
            "Name a resource, as with --topic, --group or --cluster",
        ),
        (
            (arguments.add or has_role or arguments.operation) and not has_principal,
            "Give --allow-principal or --deny-principal",
        ),
        (
            arguments.add and arguments.resource_pattern_type in ("ANY", "MATCH"),
            "--add takes a literal or prefixed pattern",
        ),
        (arguments.list and has_principal, "--list takes only --principal"),
        (arguments.principal and not arguments.list, "--principal goes with --list"),
        (
            has_role and (arguments.operation or arguments.deny_principal),
            "--producer and --consumer only allow, and choose the operations",
        ),
        (has_role and not arguments.topic, "--producer and --consumer need --topic"),
        (arguments.consumer and not arguments.group, "--consumer needs --group"),
        (arguments.idempotent and not arguments.producer, "--idempotent goes with --producer"),
    ):
        if is_wrong:
            parser.error(complaint)

    def act() -> None:
        with connect.admin(arguments) as admin:
            acls = (_list if arguments.list else _add if arguments.add else _remove)(admin, arguments)
        if arguments.json:
            print_json({"acls": [each._asdict() for each in acls]})

    return run(act)


def _parser() -> Parser:
    parser = Parser("acls", "List, add and remove the entries of access lists.")
    parser.add_connection_options()
    action, add = parser.add_mutually_exclusive_group(required=True).add_argument, parser.add_argument
    for flag in ("--list", "--add", "--remove"):
        action(flag, action="store_true")
    for flag, _ in _RESOURCES.values():
        if flag != "cluster":
            add(
                f"--{flag.replace('_', '-')}",
                action="append",
                default=[],
                type=str.strip,
                metavar="NAME",
                help="or * for all",
            )
    add("--cluster", action="store_true")
    add("--resource-pattern-type", type=str.upper, choices=PATTERN_TYPES[1:], default="LITERAL")
    for flag in ("--allow-principal", "--deny-principal", "--principal"):
        add(flag, action="append", default=[], type=str.strip, metavar="User:NAME")
    for flag in ("--allow-host", "--deny-host"):
        add(flag, action="append", default=[], type=str.strip, metavar="IP", help="default: *")
    add("--operation", action="append", default=[], type=_operation, help="such as Read (default: All)")
    add("--producer", action="store_true", help="all that writing to the topics takes")
    add("--idempotent", action="store_true", help=argparse.SUPPRESS)
    add("--consumer", action="store_true", help="all that reading the topics in the groups takes")
    add("--force", action="store_true", help="remove without asking")
    add("--bootstrap-controller", help=argparse.SUPPRESS)
    add("--authorizer-properties", dest="zookeeper", type=_zookeeper, help=argparse.SUPPRESS)
    add_idle_flags(parser, "--authorizer=", "--zk-tls-config-file=")
    add_json_option(parser)
    return parser


def _zookeeper(text: str) -> str:
    key, _, hosts = text.partition("=")
    if key != "zookeeper.connect":
        raise argparse.ArgumentTypeError("the brokers keep the lists. Use --bootstrap-server")
    return hosts


def _operation(text: str) -> str:
    if operation := _BY_SPELLING.get(text.strip().upper().replace("_", "").replace("-", "")):
        return operation
    raise argparse.ArgumentTypeError(
        f"{text!r} is none of {', '.join(each.title().replace('_', '') for each in OPERATIONS[2:])}"
    )


def _resources(arguments: argparse.Namespace) -> Iterator[AclFilter]:
    for kind, (flag, _) in _RESOURCES.items():
        for name in getattr(arguments, flag):
            how = "LITERAL" if kind == "CLUSTER" else arguments.resource_pattern_type
            yield AclFilter(resource_type=kind, name=name, pattern_type=how)


def _entries(resource: AclFilter, arguments: argparse.Namespace) -> list[Acl]:
    kind, operations = resource.resource_type, arguments.operation or ["ALL"]
    if arguments.producer or arguments.consumer:
        operations = (
            _PRODUCER.get(kind, []) * arguments.producer + _CONSUMER.get(kind, []) * arguments.consumer
        )
        if not operations:
            raise InvalidRequest(f"--{_RESOURCES[kind][0].replace('_', '-')} does not go with that role.")
    if idle := {*operations} - {"ALL", *_RESOURCES[kind][1].split()}:
        raise InvalidRequest(
            f"{min(idle)} means nothing on a {kind}. Use {_RESOURCES[kind][1].replace(' ', ', ')}."
        )
    sides = (
        ("ALLOW", arguments.allow_principal, arguments.allow_host),
        ("DENY", arguments.deny_principal, arguments.deny_host),
    )
    return [
        Acl(principal, operation, kind, resource.name or "", resource.pattern_type, permission, host)
        for permission, principals, hosts in sides
        for principal, operation, host in product(principals, dict.fromkeys(operations), hosts or ["*"])
    ]


def _list(admin: "Admin", arguments: argparse.Namespace) -> list[Acl]:
    listed = []
    for principal in arguments.principal or [None]:
        filters = list(_resources(arguments)) or [AclFilter()]
        listed += (
            found := sorted(
                {acl for each in filters for acl in admin.list_acls(each._replace(principal=principal))}
            )
        )
        if not arguments.json:
            print(printable(f"ACLs for principal `{principal}`") + "\n" if principal else "", end="")
            _print("Current ACLs for resource `{}`:\n", found)
    return listed


def _add(admin: "Admin", arguments: argparse.Namespace) -> list[Acl]:
    acls = [acl for each in _resources(arguments) for acl in _entries(each, arguments)]
    admin.create_acls(acls)
    if not arguments.json:
        _print("Adding ACLs for resource `{}`: \n ", acls)
    return acls


def _remove(admin: "Admin", arguments: argparse.Namespace) -> list[Acl]:
    filters = [
        each
        for resource in _resources(arguments)
        for each in list(map(AclFilter._make, _entries(resource, arguments))) or [resource]
    ]
    if not arguments.force and (found := sorted({acl for each in filters for acl in admin.list_acls(each)})):
        _print("About to remove, from `{}`:\n", found)
        print("Are you sure? (y/n)", flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise InvalidRequest("Nothing was removed. Answer y, or give --force.")
    removed = [acl for each in filters for acl in admin.delete_acls(each)]
    notice(f"Removed {len(removed)} ACL(s).")
    return removed


def _print(heading: str, acls: Iterable[Acl]) -> None:
    by_pattern: dict[str, list[str]] = {}
    for acl in acls:
        pattern = _PATTERN.format(acl)
        entry = _ENTRY.format(acl)
        by_pattern.setdefault(printable(pattern), []).append(f"\t{printable(entry)}\n")
    for pattern, entries in by_pattern.items():
        print(heading.format(pattern) + "".join(entries))
