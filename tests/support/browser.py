"""Headless Chromium, driven through ChromeDriver."""

import base64
import os
import shutil
import subprocess
from pathlib import Path

from support.cluster import http
from support.ports import reserve_port
from support.programs import require
from support.waiting import PATIENCE_SECONDS, eventually

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --hide-scrollbars"
)
_ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


class Browser:
    def __init__(self, profile):
        require("chromium", "chromedriver")
        self._flags = [*_FLAGS.split(), _ONLY_LOOPBACK, f"--user-data-dir={profile}"]
        if os.geteuid() == 0:
            self._flags.append("--no-sandbox")  # Chromium refuses to run as root without it.
        self._port = reserve_port()
        self._session = ""

    def __enter__(self):
        self._driver = subprocess.Popen(["chromedriver", f"--port={self._port}", "--silent"])
        try:
            eventually(lambda: http(f"127.0.0.1:{self._port}", "GET", "/status"))
            wanted = {
                "goog:chromeOptions": {"binary": shutil.which("chromium"), "args": self._flags},
                "goog:loggingPrefs": {"browser": "ALL"},
            }
            started = self._call("POST", "", {"capabilities": {"alwaysMatch": wanted}})
            self._session = f"/{started['sessionId']}"
            self.emulate()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        try:
            if self._session:
                self._call("DELETE", "")
        finally:
            self._driver.terminate()
            self._driver.wait()

    def emulate(self, width=1280, height=900, scheme="light"):
        screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        media = {"features": [{"name": "prefers-color-scheme", "value": scheme}]}
        for command, params in (("setDeviceMetricsOverride", screen), ("setEmulatedMedia", media)):
            self._call("POST", "/goog/cdp/execute", {"cmd": f"Emulation.{command}", "params": params})

    def open(self, url):
        self._call("POST", "/url", {"url": url})

    def evaluate(self, expression, *arguments):
        return self._call("POST", "/execute/sync", {"script": f"return {expression}", "args": arguments})

    def texts(self, selector):
        """Of the matching elements that are on show."""
        shown = "[...document.querySelectorAll(arguments[0])].filter(each => each.checkVisibility())"
        return self.evaluate(f"{shown}.map(each => each.innerText)", selector)

    def await_text(self, selector, wanted):
        try:
            eventually(lambda: any(wanted in text for text in self.texts(selector)))
        except AssertionError:
            raise AssertionError(f"no {wanted!r} in {selector} of:\n{self.texts('body')[0]}") from None

    def boxes(self, selector):
        """The left and right edges of each matching element."""
        found = "[...document.querySelectorAll(arguments[0])].map(each => each.getBoundingClientRect())"
        return self.evaluate(f"{found}.map(box => [box.left, box.right])", selector)

    def click(self, selector):
        self._call("POST", f"{self._find(selector)}/click", {})

    def type(self, selector, text):
        self._call("POST", f"{self._find(selector)}/clear", {})
        self._call("POST", f"{self._find(selector)}/value", {"text": text})

    def hover(self, selector):
        middle = "(box => [box.x + box.width / 2, box.y + box.height / 2].map(Math.floor))"
        x, y = self.evaluate(
            f"{middle}(document.querySelector(arguments[0]).getBoundingClientRect())", selector
        )
        move = {"type": "pointer", "id": "mouse", "actions": [{"type": "pointerMove", "x": x, "y": y}]}
        self._call("POST", "/actions", {"actions": [move]})

    def tap(self, selector):
        self.evaluate("document.querySelector(arguments[0]).scrollIntoView({block: 'center'})", selector)
        (name,) = self._call("POST", "/element", {"using": "css selector", "value": selector}).items()
        steps = [{"type": "pointerMove", "origin": dict([name]), "x": 0, "y": 0}]
        steps += ({"type": each, "button": 0} for each in ("pointerDown", "pointerUp"))
        finger = {"type": "pointer", "id": "finger", "parameters": {"pointerType": "touch"}, "actions": steps}
        self._call("POST", "/actions", {"actions": [finger]})

    def press(self, key):
        steps = [{"type": each, "value": key} for each in ("keyDown", "keyUp")]
        self._call("POST", "/actions", {"actions": [{"type": "key", "id": "keyboard", "actions": steps}]})

    def back(self):
        self._call("POST", "/back", {})

    def complaints(self):
        """What the console has shown since the last call: errors, and breaches of the security policy."""
        return [entry["message"] for entry in self._call("POST", "/se/log", {"type": "browser"})]

    def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode(self._call("GET", "/screenshot")))

    def _find(self, selector):
        (name,) = self._call("POST", "/element", {"using": "css selector", "value": selector}).values()
        return f"/element/{name}"

    def _call(self, method, path, body=None):
        reply = http(
            f"127.0.0.1:{self._port}", method, f"/session{self._session}{path}", body, PATIENCE_SECONDS
        )
        assert reply, f"ChromeDriver did not answer {path}"
        value = reply["value"]
        assert not (isinstance(value, dict) and "error" in value), value["message"]
        return value
