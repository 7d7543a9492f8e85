"""Headless Chromium, driven over the DevTools protocol."""

import base64
import itertools
import json
import os
import shutil
import subprocess
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path

import anyio
from websockets.asyncio.client import connect

from tests.real.cache import require
from tests.waiting import until, until_blocking

PATIENCE = 60

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server "
    "--remote-debugging-port=0"
)
_KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, "End": 35, "Home": 36, "ArrowUp": 38, "ArrowDown": 40}


@contextmanager
def chromium(folder):
    """Yields the address of a new browser, whose profile is in the folder."""
    program = shutil.which("chromium")
    require(program, "needs Chromium: install Debian's package chromium")
    command = [program, *_FLAGS.split(), f"--user-data-dir={folder}", "about:blank"]
    if os.geteuid() == 0:
        command.append("--no-sandbox")
    log, address = Path(folder) / "chromium.log", Path(folder) / "DevToolsActivePort"
    with log.open("wb") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output)

    def has_started():
        assert process.poll() is None, log.read_text()
        return address.exists() and len(address.read_text().split()) == 2

    try:
        until_blocking(has_started, 2 * PATIENCE)
        port, path = address.read_text().split()
        yield f"ws://127.0.0.1:{port}{path}"
    finally:
        # Its other processes end when this one does.
        process.kill()
        process.wait()


@asynccontextmanager
async def new_page(browser):
    """A tab that shares no storage with any other."""
    async with connect(browser, max_size=None, max_queue=None, proxy=None, ping_interval=None) as socket:
        page = Page(socket)
        context = await page.call("Target.createBrowserContext", disposeOnDetach=True)
        target = await page.call("Target.createTarget", url="about:blank", **context)
        page.context = context
        page.session = await page.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            await page.call(f"{domain}.enable")
        await page.call("Emulation.setFocusEmulationEnabled", enabled=True)
        await page.resize(1280, 800)
        yield page


class Page:
    """For one task at a time. What the browser reports is collected while a call waits for its answer."""

    def __init__(self, socket):
        self.session = self.context = {}
        #: Uncaught exceptions, dialogs, and whatever the content security policy refused.
        self.faults = []
        self.requests = []
        self.bytes_received = 0
        self._socket = socket
        self._ids = itertools.count(1)

    async def call(self, method, **params):
        id = next(self._ids)
        with anyio.fail_after(PATIENCE):
            await self._socket.send(json.dumps({"id": id, "method": method, "params": params} | self.session))
            while (message := json.loads(await self._socket.recv())).get("id") != id:
                self._note(message.get("method"), message.get("params"))
        assert "error" not in message, (method, message["error"])
        return message["result"]

    async def open(self, url):
        await self.call("Page.navigate", url=url)

    async def reload(self):
        await self.evaluate("window.isOld = true")
        await self.call("Page.reload")
        await self.until_reloaded()

    async def until_reloaded(self):
        """Waits for a document that lacks ``window.isOld``."""

        async def is_new():
            # The document may go away under the question.
            with suppress(AssertionError):
                return await self.evaluate("!window.isOld")

        await until(is_new, PATIENCE)

    async def evaluate(self, script):
        answer = await self.call("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer["exceptionDetails"]
        return answer["result"].get("value")

    async def texts(self, selector):
        """Of the elements that are displayed, with white space collapsed."""
        found = await self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})]"
            ".filter(found => found.checkVisibility({visibilityProperty: true}))"
            ".map(found => found.innerText ?? found.textContent)"
        )
        return [" ".join(text.split()) for text in found]

    async def sees(self, selector, text=""):
        """Waits for a displayed element that holds the text."""

        async def is_there():
            return any(text in found for found in await self.texts(selector))

        try:
            await until(is_there, PATIENCE)
        except AssertionError:
            shown = await self.texts("body")
            raise AssertionError(f"No {selector} holds {text!r}. {self.faults} The page: {shown}") from None

    async def click(self, selector):
        await self.sees(selector)
        x, y = await self.evaluate(
            f"{{ const target = document.querySelector({json.dumps(selector)});"
            "target.scrollIntoView({block: 'nearest'}); const box = target.getBoundingClientRect();"
            "[box.x + box.width / 2, box.y + box.height / 2] }"
        )
        for type in ("mousePressed", "mouseReleased"):
            await self.call("Input.dispatchMouseEvent", type=type, x=x, y=y, button="left", clickCount=1)

    async def press(self, *keys):
        for key in keys:
            fields = {"key": key, "windowsVirtualKeyCode": _KEY_CODES[key]}
            text = "\r" if key == "Enter" else ""
            await self.call("Input.dispatchKeyEvent", type="keyDown", text=text, **fields)
            await self.call("Input.dispatchKeyEvent", type="keyUp", **fields)

    async def type(self, text):
        await self.call("Input.insertText", text=text)

    async def resize(self, width, height, scale=1):
        metrics = {"width": width, "height": height, "deviceScaleFactor": scale, "mobile": False}
        await self.call("Emulation.setDeviceMetricsOverride", **metrics)

    async def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        await self.call("Emulation.setEmulatedMedia", features=features)

    async def download_to(self, folder):
        await self.call(
            "Browser.setDownloadBehavior", behavior="allow", downloadPath=str(folder), **self.context
        )

    async def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode((await self.call("Page.captureScreenshot"))["data"]))

    def _note(self, method, params):
        if method == "Network.requestWillBeSent":
            self.requests.append(params["request"]["url"])
        elif method == "Network.dataReceived":
            self.bytes_received += params["dataLength"]
        elif method in ("Runtime.exceptionThrown", "Page.javascriptDialogOpening") or (
            method == "Log.entryAdded" and params["entry"]["source"] == "security"
        ):
            self.faults.append(params)
