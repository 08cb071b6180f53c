"""The `cordwood` command. Each subcommand is a module with a `main(argv)`, imported only when it is run."""

import difflib
import gc
import importlib
import sys
from types import ModuleType

from cordwood_client.version import VERSION

READY = "Cordwood ready on "
"""Starts the line that a broker or cluster prints once it takes requests."""

_BROKER, _TOOLS = "cordwood.cli", "cordwood_client.tools"
_COMMANDS = {
    "Run a broker": [
        (_BROKER, "serve", "start a broker"),
        (_BROKER, "cluster", "start etcd and several brokers on this machine"),
        (_TOOLS, "brokers", "list the brokers, retire one, or even them out"),
        (_BROKER, "backup", "copy topics and groups' positions to a directory"),
        (_BROKER, "restore", "bring topics back from such a directory"),
        (_BROKER, "users", "list or change who may sign in"),
        (_TOOLS, "faults", "make a broker fail on demand, for tests"),
        (_BROKER, "demo", "show retention, compaction and erasure on a throwaway broker"),
    ],
    "See and control what is kept": [
        (_BROKER, "explain", "say why records are here or gone, and when they will go"),
        (_BROKER, "plan", "show how a cluster differs from a file of topics, and what would be lost"),
        (_BROKER, "apply", "make the topics as that file says"),
        (_TOOLS, "history", "list removals and changes of settings"),
        (_TOOLS, "clean", "apply a topic's policy now"),
        (_TOOLS, "erase", "remove every record of some keys from every file"),
        (_TOOLS, "undo", "take back a change of settings or a deletion"),
        (_TOOLS, "clock", "show or advance the simulated clock"),
        (_BROKER, "inspect", "explain a copy of a Kafka log directory, without a broker"),
        (_BROKER, "verify", "find damage in a data directory, and set it aside"),
    ],
    "Kafka's tools": [
        (_TOOLS, "topics", "create, list, describe, grow and delete topics"),
        (_BROKER, "configs", "describe and alter settings, quotas and passwords"),
        (_TOOLS, "console-producer", "send lines to a topic"),
        (_TOOLS, "console-consumer", "print a topic's records"),
        (_TOOLS, "consumer-groups", "list, describe, reset and delete consumer groups"),
        (_TOOLS, "delete-records", "remove the records before an offset"),
        (_TOOLS, "get-offsets", "look up offsets"),
        (_TOOLS, "log-dirs", "show the size of each partition"),
        (_TOOLS, "acls", "list, add and remove the entries of access lists"),
        (_TOOLS, "reassign-partitions", "move chosen replicas, or change their number"),
        (_TOOLS, "leader-election", "give partitions their preferred leader, or any"),
        (_TOOLS, "transactions", "list and describe transactions, and abort those that hang"),
        (_TOOLS, "broker-api-versions", "list the Kafka APIs that each broker serves"),
        (_BROKER, "dump-log", "print segment and index files"),
        (_TOOLS, "shims", "write kafka-topics.sh and the rest into a directory"),
    ],
}


def main(argv: list[str] | None = None) -> int:
    name, *arguments = (sys.argv[1:] if argv is None else argv) or [""]
    packages = {command: package for group in _COMMANDS.values() for package, command, _ in group}
    if name in packages:
        status: int = _load(f"{packages[name]}.{name.replace('-', '_')}").main(arguments)
        return status
    if name in ("--version", "--help", "-h", "help"):
        print(VERSION if name == "--version" else _usage())
        return 0
    near = difflib.get_close_matches(name.removeprefix("kafka-").removesuffix(".sh"), packages, n=1)
    remedy = f"Did you mean {near[0]}?" if near else "See 'cordwood --help'."
    print(f"cordwood: {name!r} is not a command. {remedy}" if name else _usage(), file=sys.stderr)
    return 1


def _load(module: str) -> ModuleType:
    """What an import makes lives for good, so looking for garbage in it would only cost time."""
    gc.disable()
    try:
        return importlib.import_module(module)
    finally:
        gc.freeze()
        gc.enable()


def _usage() -> str:
    lines = ["usage: cordwood COMMAND [OPTIONS]    (each command takes --help)"]
    for title, group in _COMMANDS.items():
        lines += ["", f"{title}:", *(f"  {command:<21}{summary}" for _, command, summary in group)]
    return "\n".join(lines)
