"""What a scrape of /metrics costs with 2,000 partitions, and how long other clients wait meanwhile."""

import statistics
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from cordwood.testing import TemporaryBroker
from cordwood_client.blocking import Consumer

PARTITIONS = 2000
SCRAPES = 5
DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def timed(url):
    began = time.perf_counter()
    with DIRECT.open(url) as response:
        response.read()
    return time.perf_counter() - began


def waits_during(work, url):
    """The result of `work`, and the times of the requests that another client made meanwhile."""
    waits = []
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(work)
        while not future.done():
            waits.append(timed(url))
            time.sleep(0.005)
    return future.result(), waits


def main():
    with TemporaryBroker() as broker:
        broker.create_topic("wide", PARTITIONS)
        for partition in range(PARTITIONS):
            broker.produce("wide", "x", partition=partition)
        with Consumer(
            broker.bootstrap_servers, {"group.id": "slow", "enable.auto.commit": False}
        ) as consumer:
            consumer.commit({("wide", partition): 0 for partition in range(PARTITIONS)})
        metrics, health = (f"http://{broker.bootstrap_servers}/{path}" for path in ("metrics", "v1/health"))
        timed(metrics)
        scrapes, busy = waits_during(lambda: [timed(metrics) for _ in range(SCRAPES)], health)
        _, idle = waits_during(lambda: time.sleep(sum(scrapes)), health)
    print(f"a scrape of {PARTITIONS:,} partitions with a group: {statistics.median(scrapes):.2f} s")
    for name, summary in (("median", statistics.median), ("longest", max)):
        during, before = summary(busy), summary(idle)
        print(f"{name} wait of another client: {during * 1000:.1f} ms, {during / before:.1f}x that when idle")


if __name__ == "__main__":
    main()
