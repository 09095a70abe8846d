"""Headless Chromium, driven by the few WebDriver calls that the report's tests need."""

import base64
import contextlib
import http.client
import json
import os
import socket
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import browsers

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
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1400,1000",
]


class Browser(browsers.Browser):
    def __init__(self, port: int, binary: str, profile: Path) -> None:
        self.port = port
        self.session = "/session"
        self.downloads = profile / "downloads"
        self.downloads.mkdir()
        preferences = {"download.default_directory": str(self.downloads)}
        flags = [*FLAGS, f"--user-data-dir={profile}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        wanted = {
            "goog:chromeOptions": {"binary": binary, "args": flags, "prefs": preferences},
            "goog:loggingPrefs": {"browser": "ALL"},
            "timeouts": {"script": 100_000},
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

    def go(self, url: str) -> None:
        self.call("/url", url=url)

    def reload(self) -> None:
        self.call("/refresh")

    def evaluate(self, expression: str) -> Any:
        return self.call("/execute/sync", script=f"return {expression}", args=[])

    def act(self, source: dict[str, Any]) -> None:
        self.call("/actions", actions=[source])

    def screenshot(self) -> bytes:
        return base64.b64decode(self.call("/screenshot", "GET"))

    def complaints(self) -> list[str]:
        return [entry["message"] for entry in self.call("/se/log", type="browser")]


@contextlib.contextmanager
def reserved_port() -> Iterator[int]:
    """Free in both address families. Left to choose, chromedriver takes a port that is free on ::1,
    and exits if it is in use on 127.0.0.1. This socket never listens, so it can share its port."""
    family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
    with socket.socket(family) as holder:
        if family == socket.AF_INET6:
            holder.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("", 0))
        yield holder.getsockname()[1]


@contextlib.contextmanager
def start(driver: str, binary: str, profile: Path) -> Iterator[Browser]:
    with (
        reserved_port() as port,
        subprocess.Popen([driver, f"--port={port}"], stdout=subprocess.PIPE, text=True) as process,
    ):
        try:
            assert process.stdout is not None
            is_started = any("started successfully" in line for line in process.stdout)
            assert is_started, f"chromedriver exited with {process.wait()}"
            browser = Browser(port, binary, profile)
            try:
                yield browser
            finally:
                browser.call("", "DELETE")
        finally:
            process.terminate()
