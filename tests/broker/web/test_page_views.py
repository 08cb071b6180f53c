"""The page's overview, records, groups and brokers, and what a refresh must leave alone."""

from itertools import pairwise

import pytest

from cordwood_client.blocking import Admin, Consumer, Producer
from support.cluster import http
from support.page import commit, fits_the_window, visit, write
from support.waiting import eventually

pytestmark = [pytest.mark.cordwood({"cordwood.mode": "exact"}), pytest.mark.xdist_group("browser")]

ARROW_RIGHT = "\ue014"


def values(browser):
    return browser.texts(".record summary > :nth-child(4)")


def test_three_hundred_topics(browser, cordwood_broker, orders):
    with Admin(orders) as admin:
        for number in range(299):
            admin.create_topic(f"a-{number:03}")
        admin.alter_broker_config(None, {"cordwood.disk.budget": 64 << 20})
    commit(orders, "billing", "orders", 75)
    commit(orders, "late", "orders", 25)
    browser.open(f"http://{orders}/")
    browser.await_text("#listing", "of a budget of 64 MiB")
    assert browser.texts(".figure dt + dd")[:2] == ["300", "70"]
    largest, closest = (each.split("\n")[0].split() for each in browser.texts("#listing tbody"))
    assert (largest[0], closest[:5]) == ("orders", ["late", "orders", "65", "in", "12h"])
    visit(browser, orders, "orders")
    assert browser.texts("#topics a[aria-current] .name") == ["orders"]
    browser.type("#time", "3")
    cordwood_broker.create_topic("0-first")
    browser.await_text("#topics", "0-first")
    assert (browser.texts("h1"), browser.evaluate("time.value")) == (["orders"], "3")
    assert browser.complaints() == []


def test_records_are_shown_as_they_are_and_stay_text(browser, cordwood_broker):
    address = cordwood_broker.bootstrap_servers
    cordwood_broker.create_topic("t", config={"cleanup.policy": "compact"})
    markup = '<img src=x onerror="document.title=1">'
    with Producer(address) as producer:
        for key, value in [
            ("a", '{"id":12345678901234567891,"of":[]}'),
            ("a", markup),
            ("b", b"\xff\x00"),
            ("c", None),
        ]:
            producer.send("t", value, key=key, headers=[(markup, b"\x1b\xe2\x80\xae")])
    visit(browser, address, "t", "&view=records")
    assert values(browser) == ["tombstone", "0xff00", markup, '{"id":12345678901234567891,"of":[]}']
    browser.click(".record:last-child summary")
    assert browser.texts(".record[open] pre") == [
        "a",
        '{\n  "id": 12345678901234567891,\n  "of": []\n}',
        "\\u001b\\u202e",
    ]
    assert browser.texts(".record[open] .why-goes")[0].startswith("Offset 1 has the same key")
    assert browser.boxes("img") == []
    browser.emulate(400)
    assert fits_the_window(browser) and browser.complaints() == []


def test_records_are_paged_sought_searched_and_followed(browser, cordwood_broker):
    address, began_ms = cordwood_broker.bootstrap_servers, cordwood_broker.now_ms() // 1000 * 1000 - 200_000
    cordwood_broker.create_topic("t", 2, config={"retention.ms": "7d"})
    records = [
        {"key": f"k{at % 60}", "value": str(at), "timestamp": began_ms + 1000 * at} for at in range(120)
    ]
    http(address, "POST", "/v1/topics/t/partitions/1/records", {"records": records})

    def shows(wanted):
        eventually(lambda: values(browser) == list(map(str, wanted)))

    visit(browser, address, "t", "&view=records&partition=1")
    shows(range(119, 69, -1))
    assert browser.texts(".goes")[0] == "in 6d 23h"
    browser.click(".scope a")
    shows(range(69, 19, -1))
    browser.type("#offset", "117")
    browser.click("#find")
    shows([117, 118, 119])
    browser.open(f"http://{address}/#topic=t&view=records&time={began_ms + 118_000}")
    shows([118, 119])
    browser.type("#key", "k7")
    browser.click("#follow")
    shows([67, 7])
    assert "k7" not in browser.evaluate("location.hash")
    cordwood_broker.produce("t", "new", key="k7", partition=0)
    shows(["new", 67, 7])
    assert browser.complaints() == []


def test_in_a_large_compacted_log_a_record_is_explained_when_it_is_opened(browser, cordwood_broker):
    settings = {"cleanup.policy": "compact", "min.compaction.lag.ms": "1d"}
    cordwood_broker.create_topic("t", config=settings)
    for _ in range(50):
        cordwood_broker.produce("t", "v" * 30_000, key="k")
    visit(browser, cordwood_broker.bootstrap_servers, "t", "&view=records")
    eventually(lambda: browser.texts(".goes") == ["open to see"] * 50)
    browser.click('.record[data-key="0 48"] summary')
    browser.await_text('.record[data-key="0 48"] .why-goes', "Offset 49 has the same key")
    assert browser.texts(".goes").count("open to see") == 49
    assert browser.complaints() == []


def test_groups_with_members_lag_and_time_to_loss(browser, orders):
    names = [f"com.example.billing.invoices.reader.{each}" for each in ("europe", "americas")]
    for name in names:
        commit(orders, name, "orders", 45)
    browser.open(f"http://{orders}/#view=groups")
    browser.await_text("#listing", "2 groups")
    assert all("45\tin 2d 12h" in each for each in browser.texts("#listing tbody tr"))
    ends, wholes = browser.boxes("td:first-child .name > :last-child"), browser.boxes("td:first-child .name")
    assert all(end[1] <= whole[1] + 1 for end, whole in zip(ends, wholes, strict=True))
    assert len(set(browser.texts("td:first-child .name > :last-child"))) == 2
    with Consumer(
        orders, {"group.id": "live", "client.id": "till-7", "auto.offset.reset": "earliest"}
    ) as member:
        member.subscribe("orders")
        eventually(lambda: member.poll(1))
        browser.open(f"http://{orders}/#view=groups&group=live")
        browser.await_text("#listing", "till-7")
        assert "orders: 0" in browser.texts("#listing tbody")[-1]
    assert browser.complaints() == []


def test_holds_caps_erasures_and_undo(browser, cordwood_broker, orders):
    commit(orders, "billing", "orders", 45)
    config = {"cordwood.retention.hold.groups": "billing", "cordwood.retention.topic.bytes": "1MiB"}
    cordwood_broker.alter_topic("orders", {**config, "cordwood.undo.window.ms": "1d"})
    http(orders, "POST", "/v1/erase", {"topic": "orders", "keys": ["absent"]})
    visit(browser, orders, "orders")
    [held], [unread] = browser.boxes(".track .held"), browser.boxes(".group .unread")
    assert held == pytest.approx(unread, abs=1)
    assert len(browser.boxes(".track .erased")) == len(browser.boxes(".track .window")) == 1
    assert browser.texts(".undoable .command") == [
        f"cordwood undo --topic orders --bootstrap-server {orders}"
    ]
    assert browser.texts(".figure dt + dd")[-1] == "1 MiB"
    browser.type("#time", "1")
    browser.click("#preview")
    browser.await_text(".verdict", "25 records")
    assert "could be undone until" in browser.texts(".verdict")[0]
    browser.type("#holds", "")
    browser.click("#preview")
    browser.await_text(".verdict", "60 records")

    browser.type("#erase-key", "k")
    browser.click("#preview-erasure")
    browser.await_text("#erased", "70 records of 1 key would be erased")
    assert cordwood_broker.explain("orders")["records"] == 70
    assert browser.complaints() == []


def test_what_compaction_would_remove_is_hatched(browser, orders):
    visit(browser, orders, "orders")
    browser.click("#policy option:nth-child(2)")
    browser.click("#preview")
    browser.await_text(".verdict.loss", "records")
    [hatched], bars = browser.boxes(".track .thinned"), browser.boxes(".track .bar")
    assert hatched[0] == pytest.approx(bars[0][0], abs=1) and hatched[1] >= bars[-2][1]


def test_a_wide_topic_has_totals_and_keeps_its_place(browser, cordwood_broker):
    address = cordwood_broker.bootstrap_servers
    cordwood_broker.create_topic("wide", 60, config={"retention.ms": "7d"})
    write(address, "wide", 3)
    cordwood_broker.produce(
        "wide", "old", partition=59, timestamp=cordwood_broker.now_ms() - 604_800_000 + 600_000
    )
    visit(browser, address, "wide")
    records, *_, expiry = browser.texts(".figure dt + dd")
    assert (records, expiry[:5]) == ("4", "in 9m")
    browser.evaluate("[next.click(), next.click(), next.click()]")
    browser.await_text(".label", "Partition 47")
    browser.click("#first")
    browser.back()
    browser.await_text(".label", "Partition 24")
    assert browser.evaluate("first.value") == "24"


def test_the_history_says_what_it_leaves_out_and_a_refresh_keeps_scroll_and_focus(browser, cordwood_broker):
    cordwood_broker.create_topic("t")
    for number in range(40):
        cordwood_broker.alter_topic("t", {"retention.ms": 2**63 - 40 + number})
    visit(browser, cordwood_broker.bootstrap_servers, "t")
    assert browser.texts(".earlier")[0].startswith("The latest 30 of 40.")
    assert browser.texts(".figure dt + dd")[2] == "No limit" and browser.evaluate("time.value") == ""
    entries = "document.querySelector('.entries')"
    browser.evaluate(f"[{entries}.focus(), {entries}.scrollTop = 300]")
    cordwood_broker.alter_topic("t", {"segment.ms": 9999})
    browser.await_text(".earlier", "of 41")
    assert browser.evaluate(f"[document.activeElement === {entries}, {entries}.scrollTop >= 300]") == [
        True,
        True,
    ]
    browser.click(".earlier button")
    eventually(lambda: len(browser.texts(".entries li")) == 41)


def test_on_a_phone_the_timeline_has_times_and_segments_answer_to_fingers_and_keys(browser, orders):
    browser.emulate(380)
    visit(browser, orders, "orders")
    labels = sorted(browser.boxes(".tick span"))
    assert len(browser.texts(".tick span")) >= 3 and all(one[1] < two[0] for one, two in pairwise(labels))
    browser.tap(".track .bar")
    browser.await_text("#tip", "offsets 20 to 29")
    browser.press(ARROW_RIGHT)
    browser.await_text("#tip", "offsets 30 to 39")
    for view in ("", "view=groups", "view=brokers"):
        browser.open(f"http://{orders}/#{view}")
        browser.await_text("h1", view[5:].title() or "Overview")
        assert fits_the_window(browser)


@pytest.mark.parametrize("query", ["offset=-1", "offset=1", "time=" + "9" * 19, "partition=2"])
def test_a_bad_request_for_records_is_refused_with_its_cause(cordwood_broker, query):
    cordwood_broker.create_topic("t", 2)
    reply = http(cordwood_broker.bootstrap_servers, "GET", f"/page/records?topic=t&{query}")
    assert reply["error"] in ("INVALID_REQUEST", "UNKNOWN_TOPIC_OR_PARTITION")
