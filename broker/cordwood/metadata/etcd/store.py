"""The metadata store in etcd. A watch keeps the mirror fresh, but is never trusted to."""

import asyncio
import contextlib
import json
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cordwood.config import BrokerConfig
from cordwood.metadata import keys
from cordwood.metadata.etcd.compaction import Compactor
from cordwood.metadata.etcd.errors import EtcdFull, EtcdRefused, EtcdUnavailable
from cordwood.metadata.etcd.gateway import Gateway, decoded, encoded
from cordwood.metadata.etcd.lease import Lease
from cordwood.metadata.shared_store import SharedStore, StoreRegressed, missing_commits, missing_revisions
from cordwood.metadata.store import ABSENT, Changes, Entry
from cordwood.platform import Environment
from cordwood.platform.tasks import RETRY_SECONDS, BackgroundTasks
from cordwood.platform.waiting import Waiter
from cordwood_client.errors import CordwoodError

logger = logging.getLogger(__name__)

PAGE_KEYS = 5000
_CALL_SECONDS = 3
_WATCH_PATIENCE_SECONDS = 1
_CHECK_SECONDS = 1
_RELIST_SECONDS = 60
_RELIST_FACTOR = 30  # The least pause between routine listings, in their own length.
_PROBE_SECONDS = 2
_POLL_SECONDS = 0.1
_EXPIRY_SLACK_SECONDS = 3  # etcd looks for expired leases only now and then, and adds an election's time.


class EtcdStore(SharedStore):
    max_operations = 126  # etcd allows 128, and two count the commit.
    max_bytes = 1 << 20  # etcd allows 1.5 MiB, with the keys.

    def __init__(self, config: BrokerConfig, env: Environment, halt: Callable[[CordwoodError], None]) -> None:
        super().__init__(halt)
        self._env = env
        self._prefix = config.etcd_prefix
        self._whole = self._all_under("")
        self._gateway = Gateway(config, env)
        self._lease = Lease(self._gateway, config, env.clock)
        self._tasks = BackgroundTasks()
        self._watching: asyncio.Task[None] | None = None
        self._listing = asyncio.Lock()
        self._relist_at = 0.0
        self._changed_while_listing: set[str] = set()

    @property
    def has_lease(self) -> bool:
        return self._lease.is_valid and not self._regressed

    async def open(self) -> None:
        await self._list()
        await self._lease.renew()
        # The leased keys may need writing again, and nothing else would say so.
        self._tasks.start(self._lease.keep(lambda: self.on_change([keys.CONTROLLER])))
        self._tasks.start(self._check())
        self._tasks.start(self._probe_for_space())
        self._tasks.start(Compactor(self._gateway, **self._whole).run())

    async def close(self) -> None:
        await self._tasks.cancel()
        with contextlib.suppress(EtcdUnavailable):
            await self._lease.revoke()
        await self._gateway.close()

    async def commit(self, changes: Changes, expect: Mapping[str, int], *, leased: bool = False) -> bool:
        if leased and self._lease.id is None:
            raise EtcdUnavailable("This broker has no lease in etcd at the moment.")
        counted, at_least = self._counting()
        compare = [self._comparison(key, "EQUAL", revision) for key, revision in expect.items()]
        compare += (self._comparison(key, "GREATER", at - 1) for key, at in at_least.items() if at != ABSENT)
        lease = {"lease": self._lease.id} if leased else {}
        success = [self._operation(key, value, lease) for key, value in changes.items()]
        success += (self._operation(key, value, {}) for key, value in counted.items())
        body = {"compare": compare, "success": success, "failure": self._counter_reads()}
        seen = dict(self.counters)
        reply, revision = await self._call("kv/txn", body)
        if reply.get("succeeded"):
            await self._await_mirror(lambda: self.mirrored_revision >= revision)
            return True
        self._require_no_loss(missing_commits(seen, self._counters_in(reply["responses"])))
        await self._await_mirror(
            lambda: self.mirrored_revision >= revision or self.unchanged(*expect) != expect
        )
        return False

    async def catch_up(self) -> None:
        seen = dict(self.counters)
        body = {"success": [*self._counter_reads(), {"request_range": {**self._whole, "count_only": True}}]}
        reply, revision = await self._call("kv/txn", body, repeatable=True)
        *counted, whole = reply["responses"]
        counters = self._counters_in(counted)
        self._require_no_loss(missing_commits(seen, counters))
        last_commit = counters.get(keys.TIP, ABSENT)
        # Keys whose lease ran out go without a commit, but they change the count.
        count = int(whole["response_range"].get("count", 0))
        await self._await_mirror(
            lambda: (
                self.mirrored_revision > revision
                or (self.mirrored_revision >= last_commit and len(self.entries) == count)
            )
        )

    async def is_kept_alive(self, key: str) -> bool:
        """Wait until a leased key is gone, or has outlived its lease's time, so somebody is renewing it."""
        revision, term, deadline = self.revision(key), None, 0.0
        while self.revision(key) == revision:
            asked_at = self._env.clock.monotonic()
            reply, _ = await self._call("kv/range", {"key": self._key(key)}, repeatable=True)
            if not reply.get("kvs"):
                await self.catch_up()
                break
            # Whenever etcd restarts or elects a leader, every lease starts over.
            if term != reply["header"]["raft_term"]:
                term = reply["header"]["raft_term"]
                seconds = await self._lease.seconds_granted(reply["kvs"][0]["lease"])
                deadline = self._env.clock.monotonic() + seconds + _EXPIRY_SLACK_SECONDS
            elif asked_at > deadline:
                return True
            await asyncio.sleep(_POLL_SECONDS)
        return False

    def _key(self, key: str) -> str:
        return encoded(self._prefix + key)

    def _all_under(self, start: str) -> dict[str, str]:
        first = self._prefix + start
        return {"key": encoded(first), "range_end": encoded(first[:-1] + chr(ord(first[-1]) + 1))}

    def _comparison(self, key: str, result: str, revision: int) -> dict[str, Any]:
        return {"key": self._key(key), "target": "MOD", "result": result, "mod_revision": revision}

    def _counter_reads(self) -> list[dict[str, Any]]:
        ranges = {"key": self._key(keys.TIP)}, self._all_under(f"{keys.COMMITS}/")
        return [{"request_range": each} for each in ranges]

    def _counters_in(self, responses: Sequence[Any]) -> dict[str, int]:
        pairs = (pair for each in responses for pair in each["response_range"].get("kvs", ()))
        return {self._name(pair): int(pair["mod_revision"]) for pair in pairs}

    def _operation(self, key: str, value: Any, lease: Mapping[str, Any]) -> dict[str, Any]:
        if value is None:
            return {"request_delete_range": {"key": self._key(key)}}
        text = json.dumps(value, separators=(",", ":"))
        return {"request_put": {"key": self._key(key), "value": encoded(text), **lease}}

    def _name(self, pair: Mapping[str, str]) -> str:
        return decoded(pair["key"]).removeprefix(self._prefix)

    def _entry(self, pair: Mapping[str, str]) -> tuple[str, Entry]:
        key, revision = self._name(pair), int(pair["mod_revision"])
        if revision == self.revision(key):
            return key, self.entries[key]
        return key, Entry(json.loads(decoded(pair["value"])), revision)

    async def _call(self, path: str, body: dict[str, Any], *, repeatable: bool = False) -> tuple[Any, int]:
        """Every call is linearizable, so its revision is below one seen before only if etcd lost data."""
        self._require_no_loss()
        seen = self.mirrored_revision
        call = self._gateway.insist if repeatable else self._gateway.call
        reply = await call(path, body, _CALL_SECONDS)
        revision = int(reply["header"]["revision"])
        self._require_no_loss(missing_revisions(seen, revision))
        return reply, revision

    async def _await_mirror(self, is_current: Callable[[], bool]) -> None:
        deadline = self._env.clock.monotonic() + _WATCH_PATIENCE_SECONDS
        while not is_current():
            # A listing that is under way may take long, and the watch may well come first.
            if self._env.clock.monotonic() >= deadline and not self._listing.locked():
                await self._list()
                return
            with Waiter() as waiter:
                waiter.watch(self._watchers)
                await waiter.wait(max(deadline - self._env.clock.monotonic(), _POLL_SECONDS))

    async def _list(self) -> None:
        """Read everything, and watch afresh from there."""
        async with self._listing:
            self._changed_while_listing.clear()
            began = self._env.clock.monotonic()
            revision, found = await self._read_all()
            async with self._advancing:
                changes = self._differences(found)
                if revision < self.mirrored_revision:
                    changes = {key: changes[key] for key in changes.keys() - self._changed_while_listing}
                await self._advance(max(revision, self.mirrored_revision), changes)
            now = self._env.clock.monotonic()
            self._relist_at = now + max(_RELIST_SECONDS, _RELIST_FACTOR * (now - began))
            if self._watching:
                self._watching.cancel()
            self._watching = self._tasks.start(self._watch())

    async def _read_all(self) -> tuple[int, dict[str, Entry]]:
        """All keys as of one revision, in pages that each have a deadline of their own."""
        _, revision = await self._call("kv/range", {"key": self._key(keys.TIP)}, repeatable=True)
        found: dict[str, Entry] = {}
        page, limit = {**self._whole, "revision": revision}, PAGE_KEYS
        while True:
            try:
                reply, _ = await self._call("kv/range", {**page, "limit": limit}, repeatable=True)
            except EtcdUnavailable as error:
                if limit == 1 or isinstance(error, EtcdRefused):
                    raise
                # If a small read works, the page was too large for the deadline.
                await self._call("kv/range", {"key": self._key(keys.TIP)}, repeatable=True)
                limit = max(1, limit // 8)
                continue
            found.update(map(self._entry, reply.get("kvs", ())))
            if not reply.get("more"):
                return revision, found
            page["key"] = self._key(self._name(reply["kvs"][-1]) + "\0")

    def _apply(self, entries: Mapping[str, Entry | None]) -> None:
        if self._listing.locked():
            self._changed_while_listing.update(entries)
        super()._apply(entries)

    async def _watch(self) -> None:
        """Ends if etcd no longer has the history that it needs. `_check` then lists again."""
        while not self._regressed:
            request = {"create_request": {**self._whole, "start_revision": self.mirrored_revision + 1}}
            with contextlib.suppress(EtcdUnavailable, StoreRegressed):
                async with contextlib.aclosing(self._gateway.stream("watch", request)) as results:
                    async for result in results:
                        if result.get("canceled"):
                            return
                        async with self._advancing:
                            await self._note_events(result.get("events", ()))
            await asyncio.sleep(RETRY_SECONDS)

    async def _note_events(self, events: Sequence[Any]) -> None:
        if new := [each for each in events if int(each["kv"]["mod_revision"]) > self.mirrored_revision]:
            # Only a deletion has a type.
            changes = [
                (self._name(each["kv"]), None) if "type" in each else self._entry(each["kv"]) for each in new
            ]
            await self._advance(int(new[-1]["kv"]["mod_revision"]), dict(changes))

    async def _check(self) -> None:
        while not self._regressed:
            await asyncio.sleep(_CHECK_SECONDS)
            watching = self._watching is not None and not self._watching.done()
            with contextlib.suppress(CordwoodError):
                if watching and self._env.clock.monotonic() < self._relist_at:
                    await self.catch_up()
                else:
                    await self._list()

    async def _probe_for_space(self) -> None:
        """A full etcd refuses any transaction with a write in it, even one whose condition cannot hold."""
        never = self._comparison(keys.TIP, "LESS", ABSENT)
        body = {"compare": [never], "success": [self._operation(keys.TIP, True, {})]}
        while True:
            await asyncio.sleep(_PROBE_SECONDS)
            try:
                await self._gateway.call("kv/txn", body, _CALL_SECONDS, repeatable=True)
            except EtcdFull as error:
                if not self.is_full:
                    logger.error("%s", error)
                self.is_full = True
            except EtcdUnavailable:
                pass  # The lease tells of that.
            else:
                if self.is_full:
                    logger.info("etcd takes writes again")
                self.is_full = False
