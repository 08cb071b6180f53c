"""Safety rules, and how to cut each out of the source, to show that the simulation would notice."""

import sys
from importlib.machinery import SourceFileLoader
from typing import NamedTuple

from support.uncompiled import import_from_source


class Rule(NamedTuple):
    module: str
    code: str
    without: str
    seed: int
    """Tried first. It failed without the rule, but a change of timing gives a seed another run."""


RULES = {
    "commit-what-all-in-sync-have": Rule("replica.leadership", "if node != state.leader:", "if False:", 1),
    "truncate-by-epoch": Rule(
        "replication.leader",
        "if epoch < position.last_epoch or end_offset < position.end_offset:",
        "if log.end_offset < position.end_offset:",
        2,
    ),
    "elect-only-complete-replicas": Rule(
        "metadata.partition_state", "if running and config.unclean_leader_election_enable", "if running", 2
    ),
    "keep-tombstones-for-all-replicas": Rule("metadata.cache", "if len(replicas) == 1:", "if True:", 45),
    "sync-before-ack": Rule(
        "replica.flusher", "log.durable_offset if self._must_sync() else log.end_offset", "log.end_offset", 1
    ),
    "join-only-when-caught-up": Rule(
        "replica.leadership", "and progress.offset >= max(high_watermark, self.start_offset)", "", 2
    ),
    "count-the-proposed-isr": Rule(
        "replica.leadership",
        "(*state.isr, *self.proposed.isr) if self.proposed else state.isr",
        "self.proposed.isr if self.proposed else state.isr",
        15,
    ),
    "new-leader-waits-for-its-end": Rule(
        "replica.replica", " and self.log.high_watermark >= self.leadership.start_offset", "", 2
    ),
    "report-lost-writes": Rule("node.node", "if self._storage.may_have_lost_writes:", "if False:", 17),
    "change-isr-by-compare-and-swap": Rule(
        "replication.isr", "store.commit(changes, expect)", "store.commit(changes, {})", 8
    ),
    "fence-the-controller": Rule(
        "controller.controller", "{**fence, **self._store.unchanged(*changes)}", "{}", 2
    ),
    "write-a-retry-once": Rule(
        "storage.writable_log", "if header.base_sequence >= 0 and (", "if False and (", 1
    ),
    "answer-only-what-is-committed": Rule(
        "coordinator.shard", "if self._machine is machine and (commit :=", "if False and (commit :=", 35
    ),
    "hide-open-transactions": Rule(
        "service.fetch",
        "view.stable_offset if read_committed else view.high_watermark",
        "view.high_watermark",
        28,
    ),
    "revoke-before-assigning": Rule("groups.consumer.roster", "partition not in self._owners", "True", 8),
}


def cut_out(rule):
    """Call it before any of the broker is imported."""
    name = f"cordwood.{rule.module}"
    assert name not in sys.modules

    class Loader(SourceFileLoader):
        def get_code(self, fullname):
            if fullname != name:
                return super().get_code(fullname)
            source = self.get_source(fullname)
            assert source.count(rule.code) == 1, f"the rule has moved within or out of {name}"
            return compile(source.replace(rule.code, rule.without), self.path, "exec")

    import_from_source(Loader)
