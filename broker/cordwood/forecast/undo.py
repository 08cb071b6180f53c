"""The replies of `undo`."""

from collections.abc import Sequence

from cordwood.forecast import formatting as words
from cordwood.forecast.snapshot import Reply


def nothing_to_undo(topic: str | None) -> str:
    whose = "" if topic is None else f" to {topic[:260]!r}"
    return (
        f"No change{whose} can be undone. That takes a cordwood.undo.window.ms, on the topic or the brokers, "
        "that was set before the change and has not yet ended."
    )


def undo_listing(now_ms: int, topic: str | None, changes: Sequence[Reply]) -> Reply:
    """Given oldest first. They are listed in the order in which they would be taken back."""
    described = [_described(each) for each in reversed(changes)]
    lines = [
        f"{words.date(each['at_ms'])}  {each['message']} It can be undone until "
        f"{words.date(each['until_ms'])} ({words.duration(each['until_ms'] - now_ms)})."
        for each in described
    ]
    return {"now_ms": now_ms, "changes": described, "text": "\n".join(lines) or nothing_to_undo(topic)}


def undo_receipt(changes: Sequence[Reply]) -> Reply:
    """Given latest first."""
    described, change = list(map(_described, changes)), changes[-1]
    lines = ["Undid this:", *(f"  {words.date(each['at_ms'])}  {each['message']}" for each in described)]
    if change["kind"] == "topic-deleted":
        lines.append("The topic is back, with its records, its settings and the groups' positions.")
    elif change["offsets"]:
        lines.append("Those records can be read again, at the same offsets.")
    return {"undone": described, "text": "\n".join(lines)}


def undo_discarded(changes: Sequence[Reply]) -> Reply:
    described = [_described(each) for each in reversed(changes)]
    lines = [
        f"{words.count(len(changes), 'change')} can no longer be undone.",
        *(f"  {each['message']}" for each in described),
    ]
    return {"discarded": described, "text": "\n".join(lines)}


def _described(change: Reply) -> Reply:
    what = {"config": words.changes(change["changes"]), "topic-deleted": "deleted"}.get(
        change["kind"], change["kind"]
    )
    asker = f", at the request of {change['client']}" if change["client"] else ""
    message = f"{words.whose(change['topic'], change['broker'])}: {what}{asker}."
    if change["offsets"]:
        offsets = words.count(change["offsets"], "offset")
        message += f" It removed {offsets} of {words.count(change['partitions'], 'partition')}."
    return {**change, "message": words.printable(message)}
