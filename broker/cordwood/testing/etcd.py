"""etcd's JSON gateway in memory, as far as brokers use it. A test compares it with the real one."""

import asyncio
import json
import operator
import re
from base64 import b64decode
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, cast

Json: TypeAlias = dict[str, Any]
Events: TypeAlias = list[tuple[bytes, Json]]

_COMPARISONS = {"EQUAL": operator.eq, "GREATER": operator.gt, "LESS": operator.lt}
_CONTENT_LENGTH = re.compile(rb"content-length: (\d+)", re.IGNORECASE)
EXPIRY_CHECK_SECONDS = 0.5


class Refused(Exception):
    pass


def _range_of(request: Json) -> Callable[[bytes], bool]:
    """A test for keys."""
    first, end = b64decode(request["key"]), b64decode(request.get("range_end", ""))
    if not end:
        return first.__eq__
    return (lambda key: first <= key) if end == b"\0" else (lambda key: first <= key < end)


class Store:
    """Keys with revisions, and leases. Its replies leave out what is zero or false, as the gateway's do."""

    def __init__(self, now: Callable[[], float]) -> None:
        self.revision = self.term = 1
        self.pairs: dict[bytes, Json] = {}
        self.watchers: dict[Callable[[Events], None], None] = {}
        """Each is called with the (key, event) pairs of every new revision."""
        self._now = now
        self._history: list[tuple[int, Events]] = []
        self._compacted = 0
        self._leases: dict[str, tuple[int, float]] = {}
        self._last_lease = 0

    def call(self, path: str, request: Json) -> Json:
        reply = getattr(self, f"_{path.replace('/', '_')}")(request)
        return {**reply, "header": {"revision": str(self.revision), "raft_term": str(self.term)}}

    def events_since(self, revision: int) -> Events | None:
        """None if some have been compacted."""
        if revision < self._compacted:
            return None
        return [each for at, events in self._history if at >= revision for each in events]

    def expire_leases(self, *, all_of_them: bool = False) -> None:
        for lease, (_, deadline) in list(self._leases.items()):
            if all_of_them or deadline < self._now():
                self._lease_revoke({"ID": lease})

    def revoke_lease_of(self, key: str) -> None:
        if pair := self.pairs.get(key.encode()):
            self._lease_revoke({"ID": pair["lease"]})

    def compact(self, revision: int) -> None:
        self._compacted = revision

    def restart(self) -> None:
        self.term += 1
        self._leases = {lease: (ttl, self._now() + ttl) for lease, (ttl, _) in self._leases.items()}

    def _commit(self, changes: Mapping[bytes, Json | None]) -> None:
        changes = {key: put for key, put in changes.items() if put or key in self.pairs}
        if not changes:
            return
        self.revision += 1
        events: Events = []
        for key, put in changes.items():
            if put:
                self.pairs[key] = {**put, "mod_revision": str(self.revision)}
                events.append((key, {"kv": self.pairs[key]}))
            else:
                gone = {"key": self.pairs.pop(key)["key"], "mod_revision": str(self.revision)}
                events.append((key, {"type": "DELETE", "kv": gone}))
        self._history.append((self.revision, events))
        for watcher in list(self.watchers):
            watcher(events)

    def _pairs_at(self, revision: int) -> dict[bytes, Json]:
        if revision in (0, self.revision):
            return self.pairs
        if revision < self._compacted:
            raise Refused("etcdserver: mvcc: required revision has been compacted")
        latest = {key: event for at, events in self._history if at <= revision for key, event in events}
        return {key: event["kv"] for key, event in latest.items() if "type" not in event}

    def _kv_range(self, request: Json) -> Json:
        pairs = self._pairs_at(int(request.get("revision", 0)))
        keys = sorted(filter(_range_of(request), pairs))
        shown = [] if request.get("count_only") else keys[: request.get("limit")]
        reply = {
            "kvs": [pairs[key] for key in shown],
            "count": keys and str(len(keys)),
            "more": 0 < len(shown) < len(keys),
        }
        return {name: value for name, value in reply.items() if value}

    def _kv_txn(self, request: Json) -> Json:
        succeeded = all(map(self._holds, request.get("compare", ())))
        changes, responses = {}, []
        for operation in request.get("success" if succeeded else "failure", ()):
            ((kind, details),) = operation.items()
            if kind == "request_range":
                responses.append({"response_range": self._kv_range(details)})
            elif "lease" in details and details["lease"] not in self._leases:
                raise Refused("etcdserver: requested lease not found")
            else:
                changes[b64decode(details["key"])] = details if kind == "request_put" else None
                responses.append({kind.replace("request", "response"): {}})
        self._commit(changes)
        return {name: value for name, value in (("succeeded", succeeded), ("responses", responses)) if value}

    def _holds(self, comparison: Json) -> bool:
        assert comparison["target"] == "MOD"
        revision = int(self.pairs.get(b64decode(comparison["key"]), {}).get("mod_revision", 0))
        return bool(_COMPARISONS[comparison["result"]](revision, comparison["mod_revision"]))

    def _kv_compaction(self, request: Json) -> Json:
        if request["revision"] <= self._compacted:
            raise Refused("etcdserver: mvcc: required revision has been compacted")
        self.compact(request["revision"])
        return {}

    def _lease_grant(self, request: Json) -> Json:
        self._last_lease += 1
        self._leases[lease := str(self._last_lease)] = request["TTL"], 0
        return self._lease_keepalive({"ID": lease})

    def _lease_keepalive(self, request: Json) -> Json:
        if (lease := request["ID"]) not in self._leases:
            return {"ID": lease}
        ttl, _ = self._leases[lease]
        self._leases[lease] = ttl, self._now() + ttl
        return {"ID": lease, "TTL": str(ttl)}

    def _lease_timetolive(self, request: Json) -> Json:
        known = self._leases.get(request["ID"])
        return {"grantedTTL": str(known[0])} if known else {}

    def _lease_revoke(self, request: Json) -> Json:
        if not self._leases.pop(request["ID"], None):
            raise Refused("etcdserver: requested lease not found")
        self._commit({key: None for key, pair in self.pairs.items() if pair.get("lease") == request["ID"]})
        return {}


class GatewayConnection(asyncio.Protocol):
    def __init__(self, store: Store) -> None:
        self._store = store
        self._buffer = b""
        self._is_watched: Callable[[bytes], bool] = lambda _: False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self._store.watchers.pop(self._tell, None)

    def data_received(self, data: bytes) -> None:
        self._buffer += data
        head, complete, body = self._buffer.partition(b"\r\n\r\n")
        if not (complete and (length := _CONTENT_LENGTH.search(head))) or len(body) < int(length[1]):
            return
        self._buffer = b""
        path, request = head.split()[1].decode().removeprefix("/v3/"), json.loads(body)
        if path == "watch":
            self._watch(request["create_request"])
            return
        try:
            status, reply = 200, json.dumps(self._store.call(path, request))
        except Refused as error:
            status, reply = 400, json.dumps({"code": 11, "message": str(error)})
        self._transport.write(f"HTTP/1.1 {status} \r\nContent-Length: {len(reply)}\r\n\r\n{reply}".encode())

    def _watch(self, request: Json) -> None:
        self._transport.write(b"HTTP/1.1 200 \r\nTransfer-Encoding: chunked\r\n\r\n")
        self._is_watched = _range_of(request)
        if (events := self._store.events_since(request["start_revision"])) is None:
            self._stream({"canceled": True})
        else:
            self._tell(events)
            self._store.watchers[self._tell] = None

    def _tell(self, events: Events) -> None:
        if watched := [event for key, event in events if self._is_watched(key)]:
            self._stream({"events": watched})

    def _stream(self, result: Json) -> None:
        line = json.dumps({"result": result}) + "\n"
        self._transport.write(f"{len(line):x}\r\n{line}\r\n".encode())
