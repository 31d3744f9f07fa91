"""The status page in a real Chromium, driven through its debugging pipe."""

import itertools
import json
import os
import shutil
import subprocess
from contextlib import contextmanager
from urllib.parse import quote

import pytest

from tests.gateway.support import dark_noise, encoded, eventually, padded, picture

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
FLAGS = """--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
--disable-component-update --disable-sync --no-proxy-server --remote-debugging-pipe"""
MARKUP = '<img id="injected" src=x onerror="document.title=1">&amp;</td>' + "w" * 100
IN_VIEW = "node => node.getBoundingClientRect().right <= document.documentElement.clientWidth"
UNTHROTTLED = {"latency": 0, "downloadThroughput": -1, "uploadThroughput": -1}


@contextmanager
def browser(profile):
    """Yields a function that gives a command to one tab."""
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [CHROMIUM, *FLAGS.split(), *as_root, f"--user-data-dir={profile}"]
    # It reads commands from descriptor 3 and writes replies to 4.
    redirected = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null 2>&1', "sh", *command]
    numbers = itertools.count()
    with subprocess.Popen(redirected, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:

        def call(method, session=None, **params):
            number = next(numbers)
            request = {"id": number, "method": method, "params": params} | (session or {})
            process.stdin.write(json.dumps(request).encode() + b"\0")
            process.stdin.flush()
            while True:
                letters = itertools.takewhile(
                    lambda letter: letter not in b"\0", iter(lambda: process.stdout.read(1), None)
                )
                if (reply := json.loads(b"".join(letters))).get("id") == number:
                    return reply["result"]

        # Chromium ends by itself once its pipe is closed.
        tab = call("Target.createTarget", url="about:blank")
        session = call("Target.attachToTarget", flatten=True, **tab)
        yield lambda method, **params: call(method, session, **params)


def test_the_shell_holds_nothing_and_allows_only_its_own_script(served):
    before = served.call("GET", "/", Authorization="")
    served.call("PUT", "/v1/subscriptions/cats", {"classes": ["cat"]})
    served.call("POST", "/v1/frames?source=porch", picture())
    assert served.call("GET", "/").body == before.body
    policy = before.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy


@pytest.mark.skipif(not CHROMIUM, reason="no Chromium on PATH")
def test_the_page_signs_in_stays_live_fits_a_phone_and_keeps_markup_as_text(served, tmp_path):
    def ask(expression):
        return tab("Runtime.evaluate", expression=expression, returnByValue=True)["result"].get("value")

    def sign_in(token):
        ask("document.querySelector('#token').focus()")
        tab("Input.insertText", text=token)
        ask("document.querySelector('form button').click()")

    def cells(table):
        return ask(f"[...document.querySelectorAll('#{table} td')].map(cell => cell.textContent)")

    def captions(frames):
        texts = ask(f"[...document.querySelectorAll('#{frames} li')].map(item => item.innerText)")
        return ["\n".join(text.strip().splitlines()[:2]) for text in texts]

    served.call("PUT", "/v1/subscriptions/cats", {"classes": ["cat"]})
    served.call("POST", f"/v1/frames?source={quote(MARKUP)}", padded(5000))
    with browser(tmp_path / "profile") as tab:
        tab("Emulation.setDeviceMetricsOverride", width=375, height=700, deviceScaleFactor=1, mobile=False)
        tab("Page.navigate", url=served.url)
        eventually(lambda: ask("document.querySelector('form')?.hidden === false"))
        sign_in("wrong")
        eventually(lambda: "no admin token" in ask("document.body.innerText"))
        sign_in(served.token)
        eventually(lambda: MARKUP in cells("sources"))
        name, wants, rule, *rest = cells("subscriptions")
        assert (name, wants, rest) == ("cats", "cat", ["pull", "1", "1", "0"])
        promise = served.call("GET", "/v1/subscriptions/cats").json.get("promise", "")
        assert rule.startswith(f"recall 0.95{promise}")
        ask("getSelection().selectAllChildren(document.querySelector('#subscriptions td'))")
        served.call("POST", "/v1/frames", picture())
        eventually(lambda: cells("subscriptions")[4] == "2")
        assert ask("getSelection().toString()") == "cats"
        eventually(lambda: ask("[...document.images].every(image => image.naturalWidth === 4)"))
        assert captions("forwarded")[0] == "cat, 98%\nto cats: matched cat"
        assert ask("getComputedStyle(document.querySelector('#forwarded')).display") == "grid"

        served.call("DELETE", "/v1/subscriptions/cats")
        served.call("PUT", "/v1/subscriptions/dogs", {"classes": ["dog"], "quiet_seconds": 60})
        served.call(
            "PUT", "/v1/subscriptions/foxes", {"classes": ["fox"], "audit": 1, "sources": ["default"]}
        )
        for moment, label in enumerate(("dog", "dog", "cat")):
            served.call("POST", f"/v1/frames?source=yard&captured={moment}", picture(label))
        served.call("POST", "/v1/frames", encoded(dark_noise(300, 200)))
        ask("getSelection().empty(), refresh()")
        eventually(lambda: "audit" in captions("forwarded")[0])
        assert captions("dropped")[:2] == [
            "cat, 98%\nnot wanted",
            "dog, 96%\nwanted by dogs, but in its quiet time",
        ]
        assert captions("forwarded")[1] == "dog, 96%\nto dogs: matched dog"
        assert ask("[...document.images].every(image => image.src.startsWith('data:image/jpeg'))")
        ask("document.querySelector('#forwarded button').click()")
        eventually(lambda: ask("document.querySelector('dialog[open] img').naturalWidth") == 300)
        for width in 1000, 320:
            tab(
                "Emulation.setDeviceMetricsOverride",
                width=width,
                height=700,
                deviceScaleFactor=1,
                mobile=False,
            )
            assert ask(f"[...document.querySelectorAll('td, li, dialog')].every({IN_VIEW})")
            assert ask("document.documentElement.scrollWidth - document.documentElement.clientWidth") == 0
        ask("document.querySelector('dialog > button').click()")
        assert not ask("document.querySelector('dialog').open")

        tab("Network.enable")
        tab("Network.emulateNetworkConditions", offline=True, **UNTHROTTLED)
        ask("scrollTo(0, document.body.scrollHeight), refresh()")
        eventually(lambda: "does not answer" in ask("notice.textContent"))
        assert ask("scrollY") > 700 and 0 <= ask("notice.getBoundingClientRect().top") < 100
        tab("Network.emulateNetworkConditions", offline=False, **UNTHROTTLED)
        ask("refresh()")
        eventually(lambda: not ask("notice.textContent"))

        assert ask("document.querySelector('#injected') === null")
        assert served.token not in ask("document.documentElement.outerHTML + location.href + token.value")
        troubled = served.call("GET", "/v1/status").json | {"problems": [MARKUP]}
        troubled["sources"][0]["unfamiliar"] = True
        troubled["subscriptions"][0] |= {"hold_back": ["dog"], "promise": MARKUP, "unwanted_forwarded": 0.25}
        text = ask(f"show({json.dumps(troubled)}), document.querySelector('main').textContent")
        assert all(part in text for part in ("unfamiliar:", "holds back dog", f"{MARKUP}forwards 25% of"))
        assert text.strip().startswith(MARKUP)
        ask("document.querySelector('#leave').click()")
        assert ask("sessionStorage.length") == 0 and cells("sources") == []
