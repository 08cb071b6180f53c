"""Tells, after a change that lost records, what went and how to get it back."""

import argparse
import contextlib
import shlex
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from cordwood_client.errors import CordwoodError
from cordwood_client.tools.arguments import notice
from cordwood_client.tools.reports import connection_options

if TYPE_CHECKING:
    from cordwood_client.blocking import Admin


def tell_of_change(report: Mapping[str, Any]) -> bool:
    """Given a quick dry run from just before it. Returns whether records go, or may."""
    if report and report["records_lost"] is None:
        notice("This change may remove records. `cordwood history` shows what it has.")
    for topic in report.get("topics", ()):
        if topic["records_lost"]:
            amount = f"{topic['records_lost']:,} of the {topic['records']:,} records of {topic['topic']}"
            notice(f"This change removes {amount}.{_unread(topic['unread_lost'])}")
    return bool(report.get("records_lost", 0) != 0)


def tell_of_deletion(admin: "Admin", topic: str) -> bool:
    """Returns whether the topic had records, or may have had."""
    with contextlib.suppress(CordwoodError):
        entries = admin.history(topic, limit=5)["entries"]
        for entry in [each for each in entries if each["kind"] == "topic-deleted"][-1:]:
            if entry["records"]:
                notice(f"It had {entry['records']:,} record(s).{_unread(entry['unread'])}")
            return bool(entry["records"] != 0)
    return False


def tell_of_undo(admin: "Admin", topic: str | None, kind: str, arguments: argparse.Namespace) -> None:
    """For the change of that kind that was just made. A broker that knows no undo gets no advice."""
    options = connection_options(arguments)
    with contextlib.suppress(CordwoodError):
        latest = next(iter(admin.list_undoable(topic)["changes"]), None)
        if latest and (latest["kind"], latest["topic"]) == (kind, topic):
            until = datetime.fromtimestamp(latest["until_ms"] // 1000, UTC)
            which = (
                ""
                if topic is None
                else f" --topic{'=' if topic.startswith('-') else ' '}{shlex.quote(topic)}"
            )
            notice(
                f"To take it back, until {until:%Y-%m-%d %H:%M:%S} UTC:\n  $ cordwood undo{which}{options}"
            )
        else:
            notice(
                "This cannot be undone. To have an hour for that next time:\n"
                "  $ cordwood configs --alter --broker-defaults "
                f"--add-config cordwood.undo.window.ms=1h{options}"
            )


def _unread(groups: Mapping[str, int]) -> str:
    return "".join(f" Group {group!r} has not read {count:,} of them." for group, count in groups.items())
