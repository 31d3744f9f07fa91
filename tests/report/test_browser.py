import html
import json
import os
import re
import shutil
import subprocess

import pytest

from tests.report.support import MARKUP, awkward_report

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync"""

# The report allows no script, so a page around it does the measuring.
PROBE = """<!doctype html><meta charset="utf-8"><output></output>
<script>
function measure(frame) {
  const page = frame.contentDocument, all = selector => [...page.querySelectorAll(selector)];
  all("details").forEach(details => details.open = true);
  document.querySelector("output").textContent = JSON.stringify({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    injected: all("#injected, script").length,
    names: all(".matrix [scope=row]").map(heading => heading.textContent),
    pictures: all("img").map(image => image.naturalWidth),
    columns: getComputedStyle(all(".curves")[0]).display,
  });
}
</script>
<iframe style="width: 375px; height: 700px; border: 0" onload="measure(this)" srcdoc="REPORT"></iframe>"""


@pytest.mark.skipif(not CHROMIUM, reason="no Chromium on PATH")
def test_an_awkward_page_fits_a_phone_and_keeps_markup_as_text(tmp_path):
    probe = tmp_path / "probe.html"
    probe.write_text(PROBE.replace("REPORT", html.escape(awkward_report().decode())), encoding="utf-8")
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [CHROMIUM, *FLAGS.split(), *as_root, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom"]
    dom = subprocess.run([*command, probe.as_uri()], capture_output=True, check=True, timeout=120).stdout
    seen = json.loads(html.unescape(re.search("<output>(.*?)</output>", dom.decode())[1]))
    assert seen["columns"] == "grid", "the style sheet was not applied"
    assert seen["overflow"] == 0
    assert seen["injected"] == 0
    assert MARKUP in seen["names"]
    assert seen["pictures"] == [30] * 24
