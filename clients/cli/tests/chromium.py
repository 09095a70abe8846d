"""Headless Chromium, driven by the few WebDriver calls that the report's tests need."""

import contextlib
import http.client
import json
import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

ELEMENT = "element-6066-11e4-a52e-4f735466cecf"
LEFT, RIGHT, BACKSPACE = "\ue012", "\ue014", "\ue003"
# Each of these starts a renderer that no test uses.
SPARED = (
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,PreloadTopChromeWebUI,SpareRendererForSitePerProcess"
)
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-software-rasterizer",
    "--disable-component-extensions-with-background-pages",
    f"--disable-features={SPARED},RenderDocument,BackForwardCache",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--window-size=1400,1000",
]


class Browser:
    def __init__(self, port: int, binary: str, profile: Path) -> None:
        self.port = port
        self.session = "/session"
        flags = [*FLAGS, f"--user-data-dir={profile}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        wanted = {
            "goog:chromeOptions": {"binary": binary, "args": flags},
            "goog:loggingPrefs": {"browser": "ALL"},
        }
        self.session += "/" + self.call("", capabilities={"alwaysMatch": wanted})["sessionId"]

    def call(self, path: str, method: str = "POST", **body: Any) -> Any:
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        with contextlib.closing(connection):
            connection.request(method, self.session + path, json.dumps(body))
            response = connection.getresponse()
            value = json.load(response)["value"]
        assert response.status == 200, value
        return value

    def open(self, page: Path) -> None:
        self.call("/url", url=page.as_uri())

    def evaluate(self, expression: str, *arguments: Any) -> Any:
        return self.call("/execute/sync", script=f"return {expression}", args=arguments)

    def texts(self, selector: str) -> list[str]:
        return self.evaluate(
            "[...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
        )

    def click(self, selector: str) -> None:
        element = self.call("/element", using="css selector", value=selector)[ELEMENT]
        self.call(f"/element/{element}/click")

    def press(self, keys: str) -> None:
        strokes = [{"type": way, "value": key} for key in keys for way in ("keyDown", "keyUp")]
        self.call("/actions", actions=[{"type": "key", "id": "keyboard", "actions": strokes}])

    def complaints(self) -> list[str]:
        """The script errors and policy violations since the last call."""
        return [entry["message"] for entry in self.call("/se/log", type="browser")]


@contextlib.contextmanager
def start(driver: str, binary: str, profile: Path) -> Iterator[Browser]:
    with subprocess.Popen([driver, "--port=0"], stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout is not None
            lines = (re.search(r"successfully on port (\d+)", line) for line in process.stdout)
            browser = Browser(int(next(filter(None, lines))[1]), binary, profile)
            try:
                yield browser
            finally:
                browser.call("", "DELETE")
        finally:
            process.terminate()
