"""The page, in headless Chromium."""

import shlex
from itertools import pairwise

import pytest

from support.cluster import Cluster
from support.metrics import get
from support.page import commit, fits_the_window, visit, write
from support.waiting import eventually

pytestmark = [pytest.mark.cordwood({"cordwood.mode": "exact"}), pytest.mark.xdist_group("browser")]


def test_the_page_may_load_nothing_from_elsewhere(cordwood_broker):
    policy = get(cordwood_broker.bootstrap_servers, "/").headers["Content-Security-Policy"]
    sources = {source for rule in policy.split(";") for source in rule.split()[1:]}
    assert policy.startswith("default-src 'none'")
    assert sources == {"'none'", "'self'", "data:", "'script'"}
    assert get(cordwood_broker.bootstrap_servers, "/page/..%2F__init__.py").status == 404


def test_an_empty_broker_says_how_to_start_and_the_page_follows_along(browser, cordwood_broker):
    browser.open(f"http://{cordwood_broker.bootstrap_servers}/")
    browser.await_text("h1", "No topics yet")
    assert cordwood_broker.bootstrap_servers in browser.texts(".command")[0]
    cordwood_broker.create_topic("orders")
    browser.await_text("#listing table", "orders")
    browser.click("#listing table a")
    browser.await_text(".track", "Empty")
    browser.open(f"http://{cordwood_broker.bootstrap_servers}/#topic=<b>gone</b>")
    browser.await_text("#welcome", "<b>gone</b> does not exist")
    assert browser.complaints() == []


def test_segments_groups_and_expiry_lie_where_they_belong(browser, orders):
    commit(orders, "billing", "orders", 45)
    commit(orders, "late", "orders", 5)
    visit(browser, orders, "orders")
    bars, expiries = browser.boxes(".track .bar"), browser.boxes(".track .expiry")
    [[now, _]] = browser.boxes(".tick.now")
    assert len(bars) == len(expiries) == 7
    assert all(earlier[1] < later[0] for earlier, later in pairwise([*bars, [now, now], *expiries]))
    late, billing = browser.boxes(".group .unread")
    assert late[0] == pytest.approx(bars[0][0], abs=1)
    assert bars[2][0] < billing[0] < bars[2][1]
    late, billing = browser.texts(".group-label .facts")
    assert late.startswith("70 behind · 15 expired unread · loses data in 12h")
    assert billing == "45 behind · loses data in 2d 12h"
    records, _, limit, _, expiry = browser.texts(".figure dt + dd")
    assert (records, limit, expiry[:6]) == ("70", "7d", "in 12h")
    assert "offsets 0 to 19" in browser.texts(".entries")[0]
    browser.hover(".track .bar")
    browser.await_text("#tip", "offsets 20 to 29")
    assert "Gone in 12h" in browser.texts("#tip")[0]
    assert browser.complaints() == []


def test_what_if_shows_the_dry_run_and_changes_nothing(browser, cordwood_broker, orders):
    commit(orders, "billing", "orders", 45)
    visit(browser, orders, "orders")
    browser.type("#time", "4")
    browser.click("#preview")
    browser.await_text(".verdict", "30 records")
    assert "billing has not read 5 of them" in browser.texts(".verdict")[0]
    assert browser.texts("#outcome .command")[0].endswith(
        f" --topic orders --add-config retention.ms=345600000 --bootstrap-server {orders}"
    )
    [[_, cut]], bars = browser.boxes(".track .cut"), browser.boxes(".track .bar")
    assert bars[2][1] <= cut <= bars[3][0] + 1
    cordwood_broker.advance("1m")
    assert len(cordwood_broker.read("orders")) == 70

    browser.type("#time", "")
    browser.click("#preview")
    browser.await_text(".verdict", "Nothing would go")
    assert browser.boxes(".track .cut") == []
    browser.type("#time", "1e30")
    browser.click("#preview")
    browser.await_text("#outcome .error", "retention.ms")
    browser.click("#undo")
    assert (browser.evaluate("time.value"), browser.texts("#outcome > *")) == ("7", [])


def preview(browser, days, verdict):
    browser.type("#time", days)
    browser.click("#preview")
    browser.await_text(".verdict", verdict)


def test_its_commands_change_its_own_broker_whatever_the_terminals_default(
    browser, cordwood_broker, shared_broker
):
    def paste(selector):
        result = shared_broker.run(*shlex.split(browser.texts(selector)[0])[1:])
        assert result.returncode == 0, result.stderr

    cordwood_broker.create_topic("-users", config={"cleanup.policy": "compact", "retention.ms": "1h"})
    visit(browser, cordwood_broker.bootstrap_servers, "-users")
    paste(".note .command")
    browser.await_text(".title", "compact,delete")
    preview(browser, "2", "Nothing would go")
    paste("#outcome .command")
    assert cordwood_broker.explain("-users")["settings"]["retention.ms"]["value"] == 7_200_000


def test_a_preview_goes_with_an_edit_and_follows_the_records(browser, cordwood_broker, orders):
    visit(browser, orders, "orders")
    preview(browser, "4", "30 records")
    browser.type("#time", "3")
    assert (browser.texts("#outcome > *"), browser.boxes(".track .cut")) == ([], [])
    preview(browser, "6.5", "Nothing would go")
    assert "The oldest record left would go in 54m" in browser.texts(".verdict")[0]
    cordwood_broker.advance("1h")
    browser.await_text(".verdict.loss", "10 records")
    assert browser.complaints() == []


def test_a_preview_that_is_not_renewed_is_withdrawn_when_it_stops_being_true(browser, cordwood_broker):
    cordwood_broker.create_topic("orders")
    visit(browser, cordwood_broker.bootstrap_servers, "orders")
    browser.evaluate("void Object.defineProperty(document, 'hidden', {value: true})")  # Ends the refreshing.
    browser.type("#time", "1")
    cordwood_broker.produce("orders", "v", timestamp=cordwood_broker.now_ms() - 86_400_000 + 4000)
    browser.click("#preview")
    browser.await_text("#outcome", "out of date")
    assert browser.texts("#outcome .command, .verdict") == []


def test_a_preview_shows_the_dry_runs_notes(browser, cordwood_broker):
    cordwood_broker.create_topic("orders", config={"cordwood.mode": "kafka"})
    cordwood_broker.produce("orders", "no key")
    visit(browser, cordwood_broker.bootstrap_servers, "orders")
    browser.click("#policy option:nth-child(2)")
    browser.click("#preview")
    browser.await_text("#outcome .note", "Compaction will drop them")
    assert browser.texts(".verdict.doubt > b") == ["Nothing would go yet"]


def test_a_preview_says_when_unread_losses_are_unknown(browser, tmp_path):
    settings = {"broker.session.timeout.ms": 3000, "broker.heartbeat.interval.ms": 200}
    with Cluster(tmp_path, 1, {**settings, "offsets.topic.num.partitions": 1}) as cluster:
        cluster.create_topic("orders", [[1]])
        write(cluster[1].address, "orders", 3)
        eventually(lambda: "error" not in cluster.ask(1, "GET", "/groups/billing/offsets"))
        commit(cluster[1].address, "billing", "orders", 1)
        visit(browser, cluster[1].address, "orders")
        preview(browser, "0", "billing has not read 2 of them")
        cluster.etcd.kill()
        browser.await_text("#summary .note", "positions are unknown")
        preview(browser, "0", "3 records")
        assert "positions are unknown" in browser.texts("#outcome .note")[0]


def test_clean_and_dirty_parts_and_warnings(browser, cordwood_broker):
    config = {"cleanup.policy": "compact", "retention.ms": "1h", "cordwood.mode": "kafka"}
    cordwood_broker.create_topic("users", config=config)
    write(cordwood_broker.bootstrap_servers, "users", 5)
    cordwood_broker.clean("users")
    write(cordwood_broker.bootstrap_servers, "users", 5)
    visit(browser, cordwood_broker.bootstrap_servers, "users")
    [clean], [dirty] = browser.boxes(".track .clean"), browser.boxes(".track .dirty.active")
    assert clean[0] < dirty[0]
    assert "retention.ms" in browser.texts(".note")[0]
    assert browser.complaints() == []


def test_names_stay_text_however_odd_or_many(browser, orders):
    names = ['<img src=x onerror="document.title=1">', "__proto__", "a" * 200, "\u202ebackwards", "{{x}}"]
    for name in names:
        commit(orders, name, "orders", 20)
    visit(browser, orders, "orders")
    assert len(browser.texts(".group")) == 3
    browser.click(".more")
    assert sorted(each.replace("\n", "") for each in browser.texts(".group bdi")) == sorted(names)
    browser.type("#time", "1")
    browser.click("#preview")
    browser.await_text(".verdict", names[0])
    assert browser.boxes("img") == []
    for width in (1280, 400):
        browser.emulate(width)
        assert fits_the_window(browser)
    assert browser.complaints() == []


def test_it_follows_the_dark_and_light_preference(browser, cordwood_broker):
    browser.open(f"http://{cordwood_broker.bootstrap_servers}/")

    def brightness(scheme, part):
        browser.emulate(scheme=scheme)
        return browser.evaluate(f"Number(getComputedStyle(document.body).{part}.match(/\\d+/)[0])")

    assert brightness("dark", "backgroundColor") < 50 < 200 < brightness("dark", "color")
    assert brightness("light", "color") < 50 < 200 < brightness("light", "backgroundColor")


def test_many_partitions_and_segments_come_a_few_at_a_time(browser, cordwood_broker):
    address = cordwood_broker.bootstrap_servers
    cordwood_broker.create_topic("wide", 200, config={"segment.bytes": 200})
    for _ in range(400):
        write(address, "wide", 1, partition=199)
    cordwood_broker.produce(
        "wide", "from the future", partition=198, timestamp=cordwood_broker.now_ms() + 3_000_000
    )
    visit(browser, address, "wide")
    assert len(browser.texts(".partition")) == 12
    browser.click("#next")
    browser.await_text(".label", "Partition 23")
    visit(browser, address, "wide", "&from=198")
    browser.await_text(".label", "400 records")
    bars, [[now, _]] = browser.boxes(".partition:last-child .bar"), browser.boxes(".tick.now")
    assert 10 < len(bars) <= 101
    assert all(right - left >= 2 and right <= now + 1 for left, right in browser.boxes(".track .bar"))
    assert browser.evaluate("next.disabled")
    browser.type("#filter", "nothing like it")
    assert browser.texts("#topics") == ["No topic matches."]
    assert browser.complaints() == []


def test_any_broker_shows_the_whole_cluster_and_what_is_down(browser, tmp_path):
    with Cluster(tmp_path, 2) as cluster:
        cluster.create_topic("orders", [[1], [2]])
        write(cluster[1].address, "orders", 3, partition=0)
        write(cluster[2].address, "orders", 4, partition=1)
        visit(browser, cluster[1].address, "orders")
        assert browser.texts(".label span")[::2] == ["3 records", "4 records"]
        assert browser.texts("#status .badge") == ["2 brokers up"]
        cluster[2].stop()
        browser.await_text("#status", "Broker 2 down")
        browser.await_text(".partition .error", "no leader")
        browser.await_text("#topics", "1 offline")
        cluster[1].stop()
        browser.await_text("#trouble", "does not answer")
        cluster.start(1)
        eventually(lambda: not browser.texts("#trouble"))
