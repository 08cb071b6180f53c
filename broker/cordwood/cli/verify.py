"""`cordwood verify`: find damage in a data directory that is not in use, and set it aside."""

import argparse
import json
import logging
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cordwood.cleaner import PartitionId
from cordwood.config import BrokerLayers, resolve_topic
from cordwood.metadata import keys
from cordwood.metadata.partition_state import PartitionState
from cordwood.metadata.recovery import RESUME_COMMAND, copy_in, under
from cordwood.metadata.salvage import fitted_to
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
    has_other_copy: bool = False
    """Then a repair would give up records that its broker can fetch again."""


class Report(NamedTuple):
    partitions: int
    findings: list[FileFinding]
    problems: list[str]
    """Other than damage in a log."""
    notes: Sequence[str] = ()
    """What a repair of the ledger did."""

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
        "--repair",
        action="store_true",
        help="rebuild a damaged ledger, and give up damaged offsets that no other broker holds",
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
    assert directory.identity
    if repair:
        directory.replay_journals()
    node_id, notes = directory.identity.node_id, []
    try:
        ledger = directory.ledger_values()
    except StorageError as error:
        if repair:
            notes = _repair_ledger(directory)
        else:
            problems.append(str(error))
        ledger = directory.ledger_values() if repair else {}
    metadata = copy_in(ledger)
    assignments = {each["id"]: each["assignment"] for each in under(f"{keys.TOPICS}/", metadata).values()}
    clock.offset_ms = metadata.get(keys.CLOCK_OFFSET, 0)
    deleted = {key.partition("/")[0] for key in under(f"{keys.DELETED}/", metadata)}
    if not directory.identity.clustered:  # A member copies what it lacks.
        problems += _missing_folders(directory.path, folders, ledger)
    folders = [folder for folder in folders if folder.topic_id not in deleted]
    for folder in folders:
        partition = PartitionId(folder.topic_id or "", folder.partition)
        kept = (
            at for each, at in metadata.get(keys.kept(partition), {}).items() if keys.undo(each) in metadata
        )
        start_offset = min((metadata.get(keys.start(partition), 0), *kept))
        log_directory = directory.log_directory_at(folder.path)
        replicas = next(iter(assignments.get(partition.topic_id, ())[folder.partition :]), ())
        trusted = PartitionState.of(tuple(replicas), metadata.get(keys.partition(partition))).trusted
        # A new ledger marks all of a member's copies as outdated, and so as to be fetched again.
        has_other_copy = any(each != node_id for each in trusted) or bool(notes and not metadata)
        found: list[FileFinding] = []
        try:
            damages = find_damage(log_directory, clock, start_offset)
            found = [FileFinding(folder, damage, has_other_copy=has_other_copy) for damage in damages]
            if found and repair and not has_other_copy:
                mended = repair_log(log_directory, resolve_topic({}, BrokerLayers({})), clock, start_offset)
                found = [FileFinding(folder, damage, True, copy) for damage, copy in mended]
        except (OSError, StorageError) as error:
            problems.append(f"Cannot {'repair' if found else 'read'} {folder.path}: {error}")
        findings += found
    return Report(len(folders), findings, problems, notes)


def _repair_ledger(directory: DataDirectory) -> list[str]:
    assert directory.identity
    if directory.identity.clustered:
        # Without its stamp the directory counts as an old copy, which is safe whatever else was lost.
        return [
            f"The ledger is new, and the old one is kept as {directory.replace_ledger({})}. Start "
            "the broker: "
            "it takes the metadata from etcd, and copies each partition that has another replica afresh."
        ]
    left = directory.salvage_ledger()
    values, rebuilt = fitted_to(directory.folders(), copy_in(left), directory.identity.node_id)
    kept = directory.replace_ledger({keys.LEDGER_METADATA + key: value for key, value in values.items()})
    return [
        f"The ledger was rebuilt from its sound parts and the folders. The old one is kept as {kept}.",
        *(f"Topic {name!r} has lost its settings, and now has the broker's defaults." for name in rebuilt),
        "Changes of settings, users and access lists may be lost, and records that were just removed may be "
        f"back. So removal is paused. Start the broker, check those, and resume with: {RESUME_COMMAND}",
    ]


def _missing_folders(path: Path, folders: list[Folder], ledger: dict[str, Any]) -> Iterator[str]:
    names = {
        topic["id"]: name for name, topic in under(f"{keys.LEDGER_METADATA}{keys.TOPICS}/", ledger).items()
    }
    present = {(folder.topic, str(folder.partition)): folder.topic_id for folder in folders}
    for topic_id, index in sorted(key.split("/") for key in under(keys.LEDGER_CREATED, ledger)):
        if topic_id in names and present.get((names[topic_id], index), "") not in (topic_id, None):
            yield (
                f"{path / names[topic_id]}-{index} is missing, or belongs to another topic. Restore the "
                "folder from a backup, or delete the topic."
            )


def _verify(arguments: argparse.Namespace) -> int:
    path = Path(arguments.directory).expanduser()
    report = verify_directory(LocalFileSystem(), SystemClock(), path, repair=arguments.repair)
    if arguments.json:
        print(json.dumps(_as_json(report)))
    else:
        print(
            *report.notes,
            *map(_describe, report.findings),
            *report.problems,
            _summary(report, path),
            sep="\n",
        )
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
                "has_other_copy": has_other_copy,
            }
            for folder, damage, repaired, set_aside, has_other_copy in report.findings
        ],
        "problems": report.problems,
        "notes": report.notes,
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
        return f"{checked}: {places} in the logs, and the above."
    if not report.findings:
        return f"{checked}: no damage{' in the logs' if report.notes else ''}."
    if report.is_sound:
        return f"{checked}: repaired {places}."
    if all(each.repaired or each.has_other_copy for each in report.findings):
        return (
            f"{checked}: {places}. Other brokers hold those records. Start this one, and it "
            "copies them again."
        )
    return (
        f"{checked}: {places}. Where no other broker holds those offsets, give them up with: "
        f"cordwood verify {shlex.quote(str(path))} --repair"
    )
