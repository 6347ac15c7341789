"""Opening a page in Chromium, and reading what it made of it."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

HOSTILE = '<img src=x onerror="alert(1)"></td> & $a_1^{\\b$ 50% #1 ~*b*|[x](y) `é` 魚'
"""A name with the syntax of HTML, Markdown, LaTeX and matplotlib's mathematics."""

_FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--allow-file-access-from-files"),
]
# The page allows no script, so it is read from outside, in frames as wide as a screen and as a phone.
_READER = """<!doctype html><meta charset="utf-8">
<iframe src="PAGE" width="1280"></iframe><iframe src="PAGE" width="390"></iframe><pre></pre>
<script>onload = () => {
  const pages = [...document.querySelectorAll("iframe")].map(frame => frame.contentDocument), page = pages[0];
  const all = selector => [...page.querySelectorAll(selector)];
  document.querySelector("pre").textContent = JSON.stringify({
    text: page.body.innerText,
    rows: all("tr").map(row => [...row.cells].map(cell => cell.textContent.trim())),
    images: all("img").map(image => ({alt: image.alt, width: image.naturalWidth})),
    addresses: all("[src], [href]").map(x => (x.getAttribute("src") ?? x.getAttribute("href")).slice(0, 40)),
    ids: all("[id]").map(x => "#" + x.id),
    active: all("script, [onerror]").length,
    overflow: pages.map(x => x.documentElement.scrollWidth - x.documentElement.clientWidth),
  });
}</script>"""


def open_page(page, scratch):
    """Its "text", its tables' "rows" and its "images", once it has passed the checks that any page must."""
    browser = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if browser is None:
        pytest.skip("there is no chromium on PATH")
    alone = shutil.copy(page, scratch / "alone.html")
    reader = scratch / "reader.html"
    reader.write_text(_READER.replace("PAGE", alone.name))
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [
        browser,
        *_FLAGS,
        *as_root,
        f"--user-data-dir={scratch / 'profile'}",
        "--dump-dom",
        reader.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom, re.DOTALL)[1]))
    assert all(address.startswith("data:image/") or address in seen["ids"] for address in seen["addresses"])
    assert all(image["width"] > 0 and image["alt"] for image in seen["images"])
    assert seen["active"] == 0
    assert seen["overflow"] == [0, 0]
    return seen
