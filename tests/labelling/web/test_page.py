"""The page in a real Chromium, and its server."""

import asyncio
import json
import threading
from contextlib import contextmanager
from http.client import HTTPConnection
from urllib.parse import urlsplit

import pytest

from edgesift.labelling.web.server import serving
from tests.gateway.support import eventually
from tests.gateway.web.test_status_page import CHROMIUM, browser
from tests.labelling.support import CLASSES, labelling, name_of, rows_of

MARKUP = '<img id src onerror>&amp;"' + "w" * 80


@contextmanager
def served(views):
    loop, server = asyncio.new_event_loop(), serving(views)
    address = loop.run_until_complete(server.__aenter__())
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        yield address
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.run_until_complete(server.__aexit__(None, None, None))
        loop.close()


def test_only_the_empty_page_comes_without_the_token_and_bad_requests_change_nothing(card, table):
    def call(path, body=None, token=None):
        connection = HTTPConnection(url.netloc)
        headers = {"Authorization": f"Bearer {url.fragment if token is None else token}"}
        connection.request("GET" if body is None else "POST", path, body and json.dumps(body), headers)
        return connection.getresponse().status

    with labelling([card[0]], table) as views, served(views) as address:
        url, before = urlsplit(address), table.read_bytes()
        assert url.hostname == "127.0.0.1" and call("/", token="") == call("/frames/0/large") == 200
        for path in ("/status", "/grid", "/frames/0/small", "/frames/0/visit"):
            assert call(path, token="é") == 401
        assert call("/checks", {"labels": {0: "fox"}}, "") == 401
        for labels in ({}, {0: "owl"}, {-1: "fox"}, {150: "fox"}, {"a": 1}):
            assert call("/checks", {"labels": labels}) == 400
        assert call("/frames/150/small") == call("/classes", {"name": " "}) == call("/undo", "{}") == 400
        assert table.read_bytes() == before


@pytest.mark.skipif(not CHROMIUM, reason="no Chromium on PATH")
def test_checking_by_keys_and_on_a_phone(card, table, tmp_path):
    def ask(expression):
        return tab("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def press(*keys):
        for key in keys:
            eventually(lambda: not ask("isBusy"))
            tab("Input.dispatchKeyEvent", type="keyDown", key=key, text="\r" * (key == "Enter"))
        eventually(lambda: not ask("isBusy"))

    def tap(selector):
        x, y = ask(f"(r => [r.x + r.width / 2, r.y + r.height / 2])({selector}.getBoundingClientRect())")
        for kind in ("mousePressed", "mouseReleased"):
            tab("Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=1)
        eventually(lambda: not ask("isBusy"))

    def shown(where="#grid"):
        names = ask(
            f"[...document.querySelectorAll('{where} img')].map(each => each.naturalWidth && each.alt)"
        )
        return [name.rpartition("/")[2] for name in names] if names and all(names) else []

    def saved():
        return {name_of(row): row["label"] for row in rows_of(table) if row["checked"]}

    with labelling([card[0]], table) as views, served(views) as address, browser(tmp_path / "profile") as tab:
        tab("Emulation.setDeviceMetricsOverride", width=1200, height=720, deviceScaleFactor=1, mobile=False)
        tab("Page.navigate", url=address)
        eventually(shown)
        first, label = shown(), views.grid()["label"]
        other = CLASSES[CLASSES.index(label) - 1]
        assert label in ask("document.querySelector('h1').textContent") and not ask("location.hash")
        press(" ", "ArrowRight", " ", str(CLASSES.index(other) + 1), "ArrowRight", "s", "Enter")
        assert saved() == dict.fromkeys(first[:2], other) | dict.fromkeys(first[3:], label)
        eventually(lambda: shown() and not set(shown()) & set(first))
        press("u")
        assert saved() == {}
        eventually(lambda: sorted(shown()) == sorted(first))

        first = shown()
        press("v")
        visit = [name for name, shot in card[1].items() if shot.visit == card[1][first[0]].visit]
        eventually(lambda: shown("#visit") == visit and ask("byId('large').naturalWidth") == 16)
        press("/")
        tab("Input.insertText", text=MARKUP)
        press("Enter", "Escape", "Enter")
        assert saved() == dict.fromkeys(first, label) | {first[0]: MARKUP}
        assert MARKUP in ask("byId('counts').textContent") and not ask("document.querySelector('aside img')")

        tab("Emulation.setDeviceMetricsOverride", width=360, height=640, deviceScaleFactor=1, mobile=True)
        press("]")
        eventually(lambda: len(shown()) == 12)
        second = shown()
        for selector in ("byId('grid').children[1]", "byId('classes').lastChild", "byId('accept')"):
            tap(selector)
        assert not set(second) & set(saved())
        while not set(second) & set(saved()):
            assert ask("main.scrollTop")
            tap("byId('accept')")
        assert saved()[second[1]] == MARKUP and set(second) < set(saved())
        assert ask(
            "[...document.querySelectorAll('html, main, aside, footer')].every(e => e.scrollWidth <= 360)"
        )
