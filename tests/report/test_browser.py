"""Tests of the HTML report in headless Chromium."""

import json
import os
import shutil
import subprocess
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import lepcvx

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="skipped the browser test: chromium is not on PATH")

CHROMIUM_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    # Block name resolution, so that background services cannot reach the network.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--enable-logging=stderr",
    "--dump-dom",
    *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
]


def load_page(page_path):
    """Return the DOM, the console messages and the requested URLs of the page at `page_path`."""
    log_path = page_path.with_suffix(".json")
    options = [f"--user-data-dir={page_path.parent / 'profile'}", f"--log-net-log={log_path}"]
    process = subprocess.run(
        [CHROMIUM, *CHROMIUM_FLAGS, *options, page_path.as_uri()],
        capture_output=True,
        encoding="utf-8",
        check=True,
        timeout=120,
    )
    events = [event.get("params", {}) for event in json.loads(log_path.read_text(encoding="utf-8"))["events"]]
    # A page opened from a file has the origin "null". Background requests do not.
    requests = [event["url"] for event in events if event.get("initiator") == "null" and "url" in event]
    return process.stdout, [line for line in process.stderr.splitlines() if ":CONSOLE" in line], requests


def test_report_renders_estimates_and_plots_offline(tmp_path):
    evidence = lepcvx.read(Path(__file__).parents[2] / "examples" / "vte.txt")
    first_study, *other_studies = evidence.studies
    evidence = replace(evidence, studies=[replace(first_study, name="<b>$5 & $6</b>"), *other_studies])
    result = lepcvx.pool(evidence, queries=["CA", "REC & RES | CA"])
    result.write_report(tmp_path / "report.html")

    document, console, requests = load_page(tmp_path / "report.html")

    assert "P(CA) = 0.078, fixed by the evidence (95% interval " in document
    assert "P(REC &amp; RES | CA) = 0.44" in document
    assert document.count("<svg") == 4  # two forest plots, the evidence map and the fit plot
    assert "0.078 ({:.3f} to {:.3f})</text>".format(*result.interval("CA")) in document
    assert "&lt;b&gt;$5 &amp; $6&lt;/b&gt;</text>" in document and "<b>" not in document
    assert (console, requests) == ([], [])


def test_load_page_detects_console_errors_and_requests(tmp_path):
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        image_url = f"http://127.0.0.1:{server.server_port}/plot.png"
        (tmp_path / "faulty.html").write_text(f'<img src="{image_url}"><svg><path d="wrong"/></svg>')
        try:
            _, console, requests = load_page(tmp_path / "faulty.html")
        finally:
            server.shutdown()
    assert any("<path>" in message for message in console)
    assert image_url in requests
