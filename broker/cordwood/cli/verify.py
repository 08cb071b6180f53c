"""`cordwood verify`: find damage in a data directory that is not in use, and set it aside."""

import argparse
import json
import logging
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from cordwood.cleaner import PartitionId
from cordwood.config import BrokerLayers, resolve_topic
from cordwood.metadata import keys
from cordwood.platform import BrokerClock, Clock, FileSystem, LocalFileSystem, SystemClock
from cordwood.storage import Damage, DataDirectory, Folder, find_damage, repair_log
from cordwood_client.errors import StorageError
from cordwood_client.tools.arguments import Parser
from cordwood_client.tools.runner import run


class FileFinding(NamedTuple):
    folder: Folder
    damage: Damage
    repaired: bool = False
    set_aside: Path | None = None


class Report(NamedTuple):
    partitions: int
    findings: list[FileFinding]
    problems: list[str]
    """What a repair cannot mend."""

    @property
    def is_sound(self) -> bool:
        return not self.problems and all(finding.repaired for finding in self.findings)


def main(argv: list[str]) -> int:
    parser = Parser(
        "verify",
        "Check every stored batch in the data directory of a stopped broker. Exits 1 if damage remains.",
    )
    parser.add_argument("directory", metavar="DIR", help="the data directory")
    parser.add_argument(
        "--repair", action="store_true", help="set the damaged bytes aside, and give up the offsets in them"
    )
    parser.add_argument("--json", action="store_true", help="print the result as JSON")
    arguments = parser.parse(argv)
    # Recovery logs the damage that it meets, which the report is about to say better.
    logging.getLogger("cordwood.storage").addHandler(logging.NullHandler())
    return run(lambda: _verify(arguments))


def verify_directory(fs: FileSystem, wall: Clock, path: Path, *, repair: bool) -> Report:
    directory = DataDirectory(fs, path, must_exist=True)
    try:
        return _check(directory, BrokerClock(wall), repair)
    finally:
        directory.release()


def _check(directory: DataDirectory, clock: BrokerClock, repair: bool) -> Report:
    folders, findings, problems = directory.folders(), [], []
    try:
        ledger = directory.ledger_values()
    except StorageError as error:
        # Without the starts of the logs, what retention removed could pass for lost.
        ledger, repair = {}, False
        problems.append(str(error))
    metadata = _under(keys.LEDGER_METADATA, ledger)
    clock.offset_ms = metadata.get(keys.CLOCK_OFFSET, 0)
    deleted = {key.partition("/")[0] for key in _under(f"{keys.DELETED}/", metadata)}
    problems += _missing_folders(directory.path, folders, ledger)
    folders = [folder for folder in folders if folder.topic_id not in deleted]
    for folder in folders:
        partition = PartitionId(folder.topic_id or "", folder.partition)
        kept = (
            at for each, at in metadata.get(keys.kept(partition), {}).items() if keys.undo(each) in metadata
        )
        start_offset = min((metadata.get(keys.start(partition), 0), *kept))
        log_directory = directory.log_directory_at(folder.path)
        found: list[FileFinding] = []
        try:
            found = [
                FileFinding(folder, damage) for damage in find_damage(log_directory, clock, start_offset)
            ]
            if found and repair:
                mended = repair_log(log_directory, resolve_topic({}, BrokerLayers({})), clock, start_offset)
                found = [FileFinding(folder, damage, True, copy) for damage, copy in mended]
        except (OSError, StorageError) as error:
            problems.append(f"Cannot {'repair' if found else 'read'} {folder.path}: {error}")
        findings += found
    return Report(len(folders), findings, problems)


def _missing_folders(path: Path, folders: list[Folder], ledger: dict[str, Any]) -> Iterator[str]:
    names = {
        topic["id"]: name for name, topic in _under(f"{keys.LEDGER_METADATA}{keys.TOPICS}/", ledger).items()
    }
    present = {(folder.topic, str(folder.partition)): folder.topic_id for folder in folders}
    for topic_id, index in sorted(key.split("/") for key in _under(keys.LEDGER_CREATED, ledger)):
        if topic_id in names and present.get((names[topic_id], index), "") not in (topic_id, None):
            yield (
                f"{path / names[topic_id]}-{index} is missing, or belongs to another topic. Restore the "
                "folder from a backup, or delete the topic."
            )


def _under(prefix: str, values: dict[str, Any]) -> dict[str, Any]:
    return {key.removeprefix(prefix): value for key, value in values.items() if key.startswith(prefix)}


def _verify(arguments: argparse.Namespace) -> int:
    path = Path(arguments.directory).expanduser()
    report = verify_directory(LocalFileSystem(), SystemClock(), path, repair=arguments.repair)
    if arguments.json:
        print(json.dumps(_as_json(report)))
    else:
        print(*map(_describe, report.findings), *report.problems, _summary(report, path), sep="\n")
    return 0 if report.is_sound else 1


def _as_json(report: Report) -> dict[str, Any]:
    return {
        "sound": report.is_sound,
        "partitions": report.partitions,
        "damage": [
            {
                "topic": folder.topic,
                "partition": folder.partition,
                "file": str(damage.path),
                "position": damage.position,
                "size_bytes": damage.size,
                "first_offset": damage.first_offset,
                "next_offset": damage.next_offset,
                "fault": damage.fault,
                "repaired": repaired,
                "set_aside": set_aside and str(set_aside),
            }
            for folder, damage, repaired, set_aside in report.findings
        ],
        "problems": report.problems,
    }


def _describe(finding: FileFinding) -> str:
    damage = finding.damage
    first, last = damage.first_offset, damage.next_offset - 1
    offsets = "no offset is" if last < first else f"offset {first} is"
    if last > first:
        offsets = f"offsets {first} to {last} are"
    kept = f" The bytes are kept in {finding.set_aside.name}." if finding.set_aside else ""
    outcome = "lost" if finding.repaired else "unreadable"
    return f"{damage.path} at byte {damage.position}: {damage.fault}; {offsets} {outcome}.{kept}"


def _summary(report: Report, path: Path) -> str:
    checked = f"Checked {report.partitions:,} partition{'' if report.partitions == 1 else 's'}"
    count = len(report.findings)
    places = f"{count:,} damaged place{'' if count == 1 else 's'}"
    if report.problems:
        return f"{checked}: {places} in the logs. A repair cannot mend the rest."
    if not report.findings:
        return f"{checked}: no damage."
    if report.is_sound:
        return f"{checked}: repaired {places}."
    return (
        f"{checked}: {places}. Restore the files from a backup, or give those offsets up with: "
        f"cordwood verify {shlex.quote(str(path))} --repair"
    )
