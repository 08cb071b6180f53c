"""Setting the scene for the page, and opening it."""

from urllib.parse import quote

from support.cluster import http


def write(address, topic, count, partition=0):
    records = [{"key": "k", "value": "x" * 100}] * count
    assert "base_offset" in http(
        address, "POST", f"/v1/topics/{topic}/partitions/{partition}/records", {"records": records}
    )


def commit(address, group, topic, offset):
    body = {"offsets": [{"topic": topic, "partition": 0, "offset": offset}]}
    reply = http(address, "POST", f"/v1/groups/{quote(group, safe='')}/offsets", body)
    assert "error" not in reply["partitions"][0]


def visit(browser, address, topic, extra=""):
    browser.open(f"http://{address}/#topic={topic}{extra}")
    browser.await_text("h1", topic)


def fits_the_window(browser):
    return browser.evaluate("document.documentElement.scrollWidth <= innerWidth")
