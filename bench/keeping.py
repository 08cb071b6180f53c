"""What keeping costs: compaction by timestamp and by header, and writing under a wide hold."""

import contextlib
import random
import statistics

from cordwood.records import encode_batch
from cordwood_client.blocking import Admin
from harness import data, load
from harness.brokers import CORDWOOD_DEFAULTS, Topic
from harness.meter import MB, await_quiet, timed
from harness.report import summary
from harness.stage import run_parts
from rows.compaction import ON_REQUEST_ONLY

PER_BATCH = 110


def versioned_updates(records):
    """Five writes of each key, with versions in random order."""
    chance, order = random.Random(0), list(range(records // 5)) * 5
    chance.shuffle(order)

    def row(offset):
        version = chance.randrange(100_000)
        key, value = data.key_of(order[offset]), data.value_at(offset, 100)
        return key, value, data.NOW_MS - version, [("version", b"%d" % version)]

    runs = (range(at, min(at + PER_BATCH, len(order))) for at in range(0, len(order), PER_BATCH))
    return [bytes(encode_batch(list(map(row, each)), now_ms=0)) for each in runs]


def strategies(stage):
    records, names = stage.scaled(5_000_000), ("offset", "timestamp", "header")
    batches = versioned_updates(records)
    with CORDWOOD_DEFAULTS.process(stage.directory()) as process, Admin(process.address) as admin:
        broker = CORDWOOD_DEFAULTS.running(process)

        def run(strategy):
            config = {"cordwood.compaction.strategy": strategy, "cordwood.compaction.header": "version"}
            with broker.topic(config=ON_REQUEST_ONLY | config) as topic:
                load.fill(topic, batches)
                await_quiet()
                seconds = timed(lambda: admin.clean(topic.name))
                assert admin.explain(topic.name)["records"] - records // 5 in (0, 1)
                return records / 1e6 / seconds

        runs = list(zip(*stage.repeat(lambda: list(map(run, names))), strict=True))
    for name, rates in zip(names, runs, strict=True):
        share = statistics.median(rates) / statistics.median(runs[0])
        print(f"Compacting by {name:<10} {summary(rates)} M records/s: {share:.2f}")


def hold(stage):
    """One broker, on which the hold is set and lifted in turn. All groups have committed everywhere."""
    partitions, groups = max(stage.scaled(1000), 4), [f"group{each}" for each in range(100)]
    batches = data.stream(stage.scaled(60 * MB), 1000, data.SMALL_BATCH)
    with contextlib.ExitStack() as stack:
        process = stack.enter_context(CORDWOOD_DEFAULTS.process(stage.directory()))
        admin = stack.enter_context(Admin(process.address))
        topic = stack.enter_context(CORDWOOD_DEFAULTS.running(process).topic(partitions))
        for group in groups:
            admin.alter_group_offsets(group, {(topic.name, each): 0 for each in range(partitions)})

        def run(holders):
            admin.alter_topic_config(topic.name, {"cordwood.retention.hold.groups": ",".join(holders)})
            await_quiet()
            seconds = timed(lambda: load.fill(Topic(topic.name, topic.leaders[:4]), batches))
            return 4 * sum(map(len, batches)) / MB / seconds

        free, held = zip(*stage.repeat(lambda: (run([]), run(groups)), 9), strict=True)
    share = statistics.median(held) / statistics.median(free)
    print(f"{partitions:,} partitions, 100 groups: {summary(free)} MB/s; held, {summary(held)}: {share:.2f}")


PARTS = {"strategies": strategies, "hold": hold}


if __name__ == "__main__":
    run_parts(__doc__, PARTS)
