"""What must stay: held, just arrived, brought back, or of the highest version."""

import asyncio

from cordwood_client import Admin, Producer
from simulation.cluster import value_of
from simulation.environment import START_MS
from simulation.nemesis import MAX_JUMP_AHEAD_MS
from simulation.workloads.base import CLIENT, ONE_TRY, may_fail, until
from simulation.workloads.marked import Marked, Write
from support.history import Violation

_BEYOND_ANY_JUMP_MS = 3 * MAX_JUMP_AHEAD_MS


class Holding(Marked):
    """Two groups commit at their own pace, under a random mix of limits that would take everything."""

    topic = "held"
    value_bytes = 100

    async def prepare(self, admin):
        choices = {
            "cordwood.retention.consumed.ms": (-1, 0, 2000),
            "retention.bytes": (-1, -1, 6000),
            "cordwood.retention.topic.bytes": (-1, -1, 9000),
            "cordwood.undo.window.ms": (0, 5000),
            "cordwood.deletion.protection": ("false", "true"),
        }
        self.config = {name: self.random.choice(values) for name, values in choices.items()}
        self.config |= {"cordwood.retention.hold.groups": "fast,slow", "retention.ms": 500}
        await super().prepare(admin)
        self.asked = {group: [0, 0] for group in ("fast", "slow")}
        """The highest offsets that each group has tried to commit."""

    async def run(self):
        writing = asyncio.ensure_future(self.write_until_healed())
        await asyncio.gather(self._commit("fast", 0.5, writing), self._commit("slow", 3, writing), writing)
        await until(lambda: len(self.removed()) == len(self.writes))

    def violations(self, *, finished):
        return self.found[:1]

    async def _commit(self, group, mean_seconds, writing):
        async with Admin(self.cluster.servers, ONE_TRY) as admin:
            while True:
                await self.pause(0.3 if self.healed.is_set() else mean_seconds)
                self._check()
                is_last, offsets = writing.done(), self.asked[group]
                for each in self.writes:
                    offsets[each.partition] = each.offset + 1
                with may_fail(f"Committing for {group}"):
                    await admin.alter_group_offsets(group, {(self.topic, at): offsets[at] for at in range(2)})
                    if is_last:
                        return

    def _check(self):
        topic_id = self.cluster.stored("topics/")[self.topic]["id"]
        for index, start in self.cluster.stored(f"starts/{topic_id}/").items():
            if start > min(offsets[int(index)] for offsets in self.asked.values()):
                self.found.append(Violation("lost", f"held-{index} starts at {start}, past {self.asked}"))


class Backfill(Marked):
    """Year-old records that age from their arrival, which no leader may mistake."""

    topic = "backfilled"

    async def prepare(self, admin):
        self.config = {"cordwood.retention.clock": "arrival", "retention.ms": _BEYOND_ANY_JUMP_MS}
        await super().prepare(admin)

    def fields(self):
        return {"timestamp": START_MS - 365 * 86_400_000}

    async def run(self):
        await self.write_until_healed()
        await until(lambda: not any(self.missing(())))

    def violations(self, *, finished):
        return self.missing(())


class Versions(Marked):
    """Each key's updates arrive in any order of their versions."""

    topic = "versioned"

    async def prepare(self, admin):
        self.config = {
            "cleanup.policy": "compact",
            "max.compaction.lag.ms": 500,
            "cordwood.compaction.strategy": "header",
            "cordwood.compaction.header": "version",
        }
        await super().prepare(admin)
        self.versions = {}

    def fields(self):
        self.versions[self.sent] = self.random.randrange(self.sent + 20)
        return {"headers": [("version", b"%d" % self.versions[self.sent])]}

    async def run(self):
        await self.write_until_healed()
        await until(lambda: not any(self.violations(finished=True)))

    def violations(self, *, finished):
        ranked = sorted(self.writes, key=lambda each: (self.versions[each.number], each.offset))
        kept = {(each.partition, each.key): each.number for each in ranked}
        kept |= {each.partition: each.number for each in self.writes}
        stale = {each.number for each in self.writes} - {*kept.values()}
        yield from self.missing(stale)
        for index in range(2):
            offsets = {
                each.offset for each in self.writes if each.partition == index and each.number in stale
            }
            for node, log in self._logs(index).items():
                if left := offsets & {entry.offset for entry in log.entries}:
                    yield Violation(
                        "kept", f"broker {node} has the stale {sorted(left)} of versioned-{index}"
                    )


class Undoing(Marked):
    """Every kind of mistake is made and taken back, over and over. In the end all is as it was written."""

    topic = "undone"

    async def prepare(self, admin):
        self.config = {"cordwood.undo.window.ms": _BEYOND_ANY_JUMP_MS, "retention.ms": -1}
        await super().prepare(admin)
        await admin.alter_group_offsets("reader", {(self.topic, 0): 1})
        self.was_given_up, self._undone = False, set()
        self.cluster.etcd.store.watchers[self._note] = None

    async def run(self):
        async with Admin(self.cluster.servers, ONE_TRY) as admin:
            while not self.healed.is_set():
                with may_fail("Writing"):
                    await self._write()
                for _ in range(self.random.randint(1, 2)):
                    with may_fail("Making a mistake"):
                        await self._make_mistake(admin)
                    await self.pause(0.5)
                await self._undo_all(admin)
            # A mistake that timed out may land even now.
            while not (self.was_given_up or await self._is_whole(admin)):
                await self._undo_all(admin)
                await self.pause(0.5)

    def violations(self, *, finished):
        yield from self.found
        if not (finished or self.was_given_up) and self.topic in self.cluster.stored("topics/"):
            yield from self.missing(())

    def _note(self, events):
        for path, event in events:
            if b"/undo/" not in path:
                continue
            if "type" not in event and value_of(event["kv"]).get("is_undone"):
                self._undone.add(path)
            elif "type" in event and path not in self._undone and not self.was_given_up:
                self.was_given_up = True
                if not any(each.was_full for each in self.cluster.brokers.values()):
                    self.found.append(Violation("lost", f"{path} ended early, though no disk was full"))

    async def _write(self):
        async with Producer(self.cluster.servers, {**CLIENT, "retries": 0, "max.block.ms": 2000}) as producer:
            for index in (0, 1, 0):
                self.sent += 1
                delivery = await producer.send(self.topic, self._mark(self.sent), partition=index)
                self.writes.append(Write(self.sent, b"", index, (await delivery).offset))

    async def _make_mistake(self, admin):
        match self.random.choice(("limit", "records", "topic")):
            case "limit":
                await admin.alter_topic_config(self.topic, {"retention.bytes": self.random.randrange(500)})
            case "records":
                await admin.delete_records(self.topic, self.random.randrange(2), -1)
            case "topic":
                await admin.delete_topic(self.topic)

    async def _undo_all(self, admin):
        with may_fail("Undoing"):
            while (await admin.list_undoable(self.topic))["changes"]:
                await admin.undo(self.topic)

    async def _is_whole(self, admin):
        with may_fail("Reading the group's offsets"):
            if await admin.group_offsets("reader") == {(self.topic, 0): 1}:
                return self.topic in self.cluster.stored("topics/") and not any(self.missing(()))
        return False
