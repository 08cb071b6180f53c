"""The metadata store in etcd. A watch keeps the mirror fresh, but is never trusted to."""

import asyncio
import contextlib
import json
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from cordwood.cluster import keys
from cordwood.cluster.background import RETRY_SECONDS, Tasks
from cordwood.cluster.etcd.errors import EtcdRegressed, EtcdUnavailable
from cordwood.cluster.etcd.gateway import Gateway, decoded, encoded
from cordwood.cluster.etcd.lease import Lease
from cordwood.cluster.store import Changes, Entry, Store
from cordwood.cluster.waiting import Alarm
from cordwood.config import BrokerConfig
from cordwood_client.errors import CordwoodError

_TIP = "tip"
"""Rewritten by every commit, so that one small read tells whether the mirror is behind."""
_CALL_SECONDS = 3
_WATCH_PATIENCE_SECONDS = 1
_CHECK_SECONDS = 1
_RELIST_SECONDS = 60
_POLL_SECONDS = 0.1
_EXPIRY_SLACK_SECONDS = 3  # etcd looks for expired leases only now and then, and adds an election's time.


class EtcdStore(Store):
    max_operations = 127  # etcd allows 128, and one is the tip.

    def __init__(self, config: BrokerConfig, halt: Callable[[CordwoodError], None]) -> None:
        super().__init__()
        self._halt = halt
        self._regressed: EtcdRegressed | None = None
        self._prefix = config.etcd_prefix
        successor = self._prefix[:-1] + chr(ord(self._prefix[-1]) + 1)
        self._whole = {"key": encoded(self._prefix), "range_end": encoded(successor)}
        self._gateway = Gateway(config)
        self._lease = Lease(self._gateway, config)
        self._tasks = Tasks()
        self._watching: asyncio.Task[None] | None = None
        self._watchers: set[Callable[[], None]] = set()
        self._listed_at = 0.0

    @property
    def has_lease(self) -> bool:
        return self._lease.is_valid and not self._regressed

    async def open(self) -> None:
        await self._list()
        await self._lease.renew()
        # The leased keys may need writing again, and nothing else would say so.
        self._tasks.start(self._lease.keep(lambda: self.on_change([keys.CONTROLLER])))
        self._tasks.start(self._check())

    async def close(self) -> None:
        await self._tasks.cancel()
        with contextlib.suppress(EtcdUnavailable):
            await self._lease.revoke()
        await self._gateway.close()

    async def commit(self, changes: Changes, expect: Mapping[str, int], *, leased: bool = False) -> bool:
        if leased and self._lease.id is None:
            raise EtcdUnavailable("This broker has no lease in etcd at the moment.")
        compare = [
            {"key": self._key(key), "target": "MOD", "result": "EQUAL", "mod_revision": revision}
            for key, revision in expect.items()
        ]
        lease = {"lease": self._lease.id} if leased else {}
        success = [self._operation(key, value, lease) for key, value in changes.items()]
        success.append(self._operation(_TIP, True, {}))
        reply, revision = await self._call("kv/txn", {"compare": compare, "success": success})
        if reply.get("succeeded"):
            await self._await_mirror(lambda: self.mirrored_revision >= revision)
            return True
        await self._await_mirror(
            lambda: self.mirrored_revision >= revision or self.unchanged(*expect) != expect
        )
        return False

    async def catch_up(self) -> None:
        reads = [{"key": self._key(_TIP)}, {**self._whole, "count_only": True}]
        body = {"success": [{"request_range": read} for read in reads]}
        reply, revision = await self._call("kv/txn", body, repeatable=True)
        tip, whole = (response["response_range"] for response in reply["responses"])
        last_commit = max((int(pair["mod_revision"]) for pair in tip.get("kvs", ())), default=0)
        # Keys whose lease ran out go without a commit, but they change the count.
        count = int(whole.get("count", 0))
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
            asked_at = time.monotonic()
            reply, _ = await self._call("kv/range", {"key": self._key(key)}, repeatable=True)
            if not reply.get("kvs"):
                await self.catch_up()
                break
            # Whenever etcd restarts or elects a leader, every lease starts over.
            if term != reply["header"]["raft_term"]:
                term = reply["header"]["raft_term"]
                seconds = await self._lease.seconds_granted(reply["kvs"][0]["lease"])
                deadline = time.monotonic() + seconds + _EXPIRY_SLACK_SECONDS
            elif asked_at > deadline:
                return True
            await asyncio.sleep(_POLL_SECONDS)
        return False

    def adopt(self, revision: int, found: Mapping[str, Entry]) -> None:
        """Become a copy of all that etcd held at `revision`, unless the mirror is past that."""
        if revision >= self.mirrored_revision:
            gone: dict[str, Entry | None] = dict.fromkeys(self.entries.keys() - found.keys())
            changed = {key: entry for key, entry in found.items() if entry != self.entries.get(key)}
            self._advance(revision, gone | changed)

    def _key(self, key: str) -> str:
        return encoded(self._prefix + key)

    def _operation(self, key: str, value: Any, lease: Mapping[str, Any]) -> dict[str, Any]:
        if value is None:
            return {"request_delete_range": {"key": self._key(key)}}
        text = json.dumps(value, separators=(",", ":"))
        return {"request_put": {"key": self._key(key), "value": encoded(text), **lease}}

    def _name(self, pair: Mapping[str, str]) -> str:
        return decoded(pair["key"]).removeprefix(self._prefix)

    def _entry(self, pair: Mapping[str, str]) -> tuple[str, Entry]:
        return self._name(pair), Entry(json.loads(decoded(pair["value"])), int(pair["mod_revision"]))

    async def _call(self, path: str, body: dict[str, Any], *, repeatable: bool = False) -> tuple[Any, int]:
        """Every call is linearizable, so its revision is below one seen before only if etcd lost data."""
        if self._regressed:
            raise self._regressed
        seen = self.mirrored_revision
        call = self._gateway.insist if repeatable else self._gateway.call
        reply = await call(path, body, _CALL_SECONDS)
        revision = int(reply["header"]["revision"])
        if revision < seen:
            raise self._refuse(EtcdRegressed.behind(revision, seen))
        return reply, revision

    def _refuse(self, reason: EtcdRegressed) -> EtcdRegressed:
        self._regressed = reason
        self._halt(reason)
        return reason

    async def _await_mirror(self, is_current: Callable[[], bool]) -> None:
        deadline = time.monotonic() + _WATCH_PATIENCE_SECONDS
        while not is_current():
            if time.monotonic() >= deadline:
                await self._list()
                return
            with Alarm() as alarm:
                alarm.watch(self._watchers)
                await alarm.wait(deadline - time.monotonic())

    async def _list(self) -> None:
        """Read everything, and watch afresh from there."""
        reply, revision = await self._call("kv/range", self._whole, repeatable=True)
        self._listed_at = time.monotonic()
        self.adopt(revision, dict(map(self._entry, reply.get("kvs", ()))))
        if self._watching:
            self._watching.cancel()
        self._watching = self._tasks.start(self._watch())

    def _advance(self, revision: int, entries: Mapping[str, Entry | None]) -> None:
        if self._regressed:
            raise self._regressed
        for key, entry in entries.items():
            # The revision alone does not show it if keys were deleted, or if etcd has other users.
            if key == keys.CLUSTER_ID and key in self.entries:
                raise self._refuse(EtcdRegressed("the cluster's id is gone from it"))
            if entry and entry.revision < self.revision(key):
                raise self._refuse(EtcdRegressed(f"its key {key} is older than this broker has seen"))
        self.mirrored_revision = revision
        self._apply(entries)
        for watcher in self._watchers:
            watcher()

    async def _watch(self) -> None:
        """Ends if etcd no longer has the history that it needs. `_check` then lists again."""
        while not self._regressed:
            request = {"create_request": {**self._whole, "start_revision": self.mirrored_revision + 1}}
            with contextlib.suppress(EtcdUnavailable, EtcdRegressed):
                async with contextlib.aclosing(self._gateway.stream("watch", request)) as results:
                    async for result in results:
                        if result.get("canceled"):
                            return
                        self._note_events(result.get("events", ()))
            await asyncio.sleep(RETRY_SECONDS)

    def _note_events(self, events: Sequence[Any]) -> None:
        if new := [each for each in events if int(each["kv"]["mod_revision"]) > self.mirrored_revision]:
            # Only a deletion has a type.
            changes = [
                (self._name(each["kv"]), None) if "type" in each else self._entry(each["kv"]) for each in new
            ]
            self._advance(int(new[-1]["kv"]["mod_revision"]), dict(changes))

    async def _check(self) -> None:
        while not self._regressed:
            await asyncio.sleep(_CHECK_SECONDS)
            watching = self._watching is not None and not self._watching.done()
            with contextlib.suppress(CordwoodError):
                if watching and time.monotonic() < self._listed_at + _RELIST_SECONDS:
                    await self.catch_up()
                else:
                    await self._list()
