"""Headless Chromium, controlled through its debugging pipe so that no port is opened."""

import json
import os
import shutil
import subprocess
from contextlib import contextmanager

from tests.cli_helpers import wait_until

CHROMIUM_PATH = shutil.which("chromium") or shutil.which("chromium-browser")
CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-back-forward-cache",  # so that Back runs the page's script again
    "--remote-debugging-pipe",
]


class BrowserTab:
    """A new tab of the Chromium `process`. Protocol events are collected in `events`."""

    def __init__(self, process):
        self._process, self._request_id, self._read_buffer, self._session = process, 0, b"", {}
        self.events = []
        target = self.send_command("Target.createTarget", url="about:blank")
        self._session = self.send_command("Target.attachToTarget", **target, flatten=True)
        for domain in ("Runtime", "Log", "Network"):
            self.send_command(f"{domain}.enable")

    def send_command(self, method, **parameters):
        """Call the DevTools Protocol `method` with `parameters`, and return its result."""
        self._request_id += 1
        request = {"id": self._request_id, "method": method, "params": parameters, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()
        while (message := self._read_message()).get("id") != self._request_id:
            self.events.append(message)
        if "navigated" in message.get("error", {}).get("message", ""):
            return self.send_command(method, **parameters)  # retry on the page that was navigated to
        assert "error" not in message, message
        return message["result"]

    def _read_message(self):
        """Read and return the next NUL-terminated JSON message from the pipe."""
        while b"\0" not in self._read_buffer:
            chunk = self._process.stdout.read1(1 << 20)
            assert chunk, "Chromium exited before it responded."
            self._read_buffer += chunk
        message, _, self._read_buffer = self._read_buffer.partition(b"\0")
        return json.loads(message)

    def evaluate_script(self, script):
        """Evaluate the JavaScript expression `script` in the page, and return its value."""
        response = self.send_command(
            "Runtime.evaluate", expression=script, returnByValue=True, userGesture=True
        )
        assert "exceptionDetails" not in response, response
        return response["result"].get("value")

    def open_page(self, page):
        """Navigate to the HTML file at the path `page`, and wait until it has loaded."""
        self.send_command("Page.navigate", url=page.as_uri())
        self.wait_for_page(page)

    def wait_for_page(self, page):
        """Wait up to 30 seconds until the HTML file at the path `page` has loaded."""
        wait_until(
            lambda: (
                self.evaluate_script("document.readyState == 'complete' && location.href") == page.as_uri()
            ),
            30,
        )

    def resize_viewport(self, width):
        """Set the viewport to `width` CSS pixels."""
        self.send_command(
            "Emulation.setDeviceMetricsOverride", width=width, height=900, deviceScaleFactor=1, mobile=False
        )


@contextmanager
def launch_browser(profile_directory):
    """Start Chromium with its user data in `profile_directory`, yield a `BrowserTab`, then terminate it."""
    root_flags = ["--no-sandbox"] * (os.geteuid() == 0)
    # Chromium reads commands from file descriptor 3, and writes responses to 4.
    shell = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
    command = [*shell, CHROMIUM_PATH, *CHROMIUM_FLAGS, *root_flags, f"--user-data-dir={profile_directory}"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            yield BrowserTab(process)
        finally:
            process.terminate()
