import asyncio
import itertools
import random
import shutil
import threading
import unicodedata

import pytest

from edgesift.errors import EdgesiftError
from edgesift.gateway import Client, GatewayError, serving
from edgesift.gateway.pipeline import classify
from edgesift.gateway.pipeline.decoding import decode
from tests.gateway.support import CLASSES, classifier, connected, drain, grey, in_loop, padded, picture

SPEEDS = ("fast", "medium", "slow")
LARGE_CAT = padded(20_000)


class Watched:
    """The real classifier, with a record of its work and a gate that holds frames in flight."""

    def __init__(self, monkeypatch):
        monkeypatch.setattr(classify, "decode", self._decode)
        self.decoded, self.passes, self.threads_used = 0, [], set()
        self.entered, self.gate = threading.Event(), threading.Event()
        self.gate.set()

    def __getattr__(self, name):
        return getattr(classifier(), name)

    def _decode(self, *arguments):
        self.decoded += 1
        self.threads_used.add(threading.current_thread())
        self.entered.set()
        assert self.gate.wait(30)
        return decode(*arguments)

    def stages(self, pixels, exits):
        self.passes.append([])
        for index, logits in classifier().stages(pixels, exits):
            self.passes[-1].append(index)
            yield index, logits


@in_loop
async def test_each_subscription_gets_what_its_own_exit_says_whatever_the_others_ask(tmp_path):
    chance = random.Random(0)
    async with connected(tmp_path) as client:
        for _ in range(4):
            rules = {
                f"s{index}": (chance.sample(CLASSES, chance.randint(1, 2)), chance.randrange(3))
                for index in range(chance.randint(1, 6))
            }
            for name, (classes, stage) in rules.items():
                assert (await client.subscribe(name, classes, SPEEDS[stage])).exit == stage
            deepest = max(stage for _, stage in rules.values())
            expected = {name: [] for name in rules}
            for labels in itertools.product(CLASSES, repeat=3):
                receipt = await client.send(picture(*labels), "porch")
                wanting = [name for name, (classes, stage) in rules.items() if labels[stage] in classes]
                assert (receipt.label, receipt.exit, receipt.forwarded_to) == (
                    labels[deepest],
                    deepest,
                    wanting,
                )
                for name in wanting:
                    expected[name].append((receipt.id, labels[rules[name][1]], rules[name][1], "porch"))
            for name in rules:
                frames = await client.frames(name)
                assert [(frame.id, frame.label, frame.exit, frame.source) for frame in frames] == expected[
                    name
                ]
                await client.unsubscribe(name)


@in_loop
async def test_with_no_subscription_the_label_is_that_of_predict(tmp_path):
    image = picture("cat", "dog", "fox")
    async with connected(tmp_path) as client:
        receipt = await client.send(image)
    assert (receipt.label, receipt.forwarded_to) == ("fox", [])
    assert receipt.confidence == classifier().predict(image).confidence


@in_loop
async def test_a_frame_is_decoded_once_off_the_loop_and_runs_only_as_far_as_someone_needs(
    tmp_path, monkeypatch
):
    watched = Watched(monkeypatch)
    async with connected(tmp_path, watched) as client:
        watched.passes.clear()
        await client.subscribe("a", ["cat"], "fast")
        await client.subscribe("b", ["dog"], "fast")
        await client.send(LARGE_CAT)
        await client.subscribe("c", ["cat"], "slow")
        await client.send(LARGE_CAT)
        await client.subscribe("c", ["fox"], recall=0.9)
        await client.send(LARGE_CAT)
        await client.subscribe("c", ["cat"], recall=0.9)
        await client.send(LARGE_CAT)
    assert (watched.decoded, watched.passes) == (4, [[0], [0, 2], [0, 2], [0, 2]])
    assert threading.current_thread() not in watched.threads_used


@in_loop
async def test_subscriptions_that_go_or_change_while_a_frame_is_in_flight(tmp_path, monkeypatch):
    watched = Watched(monkeypatch)
    async with connected(tmp_path, watched) as client:
        for name in ("changed", "deleted", "untouched", "reborn"):
            await client.subscribe(name, ["cat"], "fast")
        watched.gate.clear()
        sending = asyncio.create_task(client.send(picture("cat", "dog", "dog") + bytes(20_000)))
        await asyncio.to_thread(watched.entered.wait)
        await client.subscribe("changed", ["fox"], "slow")
        await client.unsubscribe("deleted")
        await client.unsubscribe("reborn")
        await client.subscribe("reborn", ["fox"])
        watched.gate.set()
        receipt = await sending
        assert receipt.forwarded_to == ["changed", "untouched"]
        assert await client.frames("reborn") == []
        for name in receipt.forwarded_to:
            assert list(await drain(client, name)) == [receipt.id]
        with pytest.raises(GatewayError, match="no frame"):
            await client.fetch(receipt.id)


@in_loop
async def test_a_changed_subscription_keeps_its_backlog(tmp_path):
    async with connected(tmp_path) as client:
        await client.subscribe("s", ["cat", "dog"])
        await client.send(picture("cat"))
        assert (await client.subscribe("s", ["dog", "cat", "dog"], replace=False)).backlog == 1
        with pytest.raises(GatewayError, match="asks for something else"):
            await client.subscribe("s", ["fox"], replace=False)
        assert (await client.subscription("s")).classes == ("cat", "dog")
        assert (await client.subscribe("s", ["fox"])).backlog == 1
        assert (await client.send(picture("cat"))).forwarded_to == []


@in_loop
async def test_ids_never_repeat_across_restarts_or_a_wiped_folder(tmp_path):
    ids = []
    for wipe in (False, True, False):
        async with connected(tmp_path / "state") as client:
            await client.subscribe("s", ["cat"])
            ids += [(await client.send(picture(label))).id for label in CLASSES]
            await drain(client, "s")
        if wipe:
            shutil.rmtree(tmp_path / "state")
    assert len(set(ids)) == 9


@in_loop
async def test_a_long_poll_ends_on_a_frame_a_deletion_or_its_time(tmp_path):
    async with connected(tmp_path) as client:
        await client.subscribe("cats", ["cat"])
        await client.subscribe("dogs", ["dog"])
        assert await client.frames("cats", wait=0.05) == []
        polls = [asyncio.create_task(client.frames(name, wait=300)) for name in ("cats", "cats", "dogs")]
        await asyncio.sleep(0.1)
        assert not any(poll.done() for poll in polls)
        receipt = await client.send(picture("cat"))
        assert [(await poll)[0].id for poll in polls[:2]] == [receipt.id] * 2
        assert not polls[2].done()
        await client.unsubscribe("dogs")
        with pytest.raises(GatewayError, match="no subscription 'dogs'"):
            await polls[2]


@in_loop
async def test_a_long_poll_gets_an_empty_page_at_shutdown(tmp_path):
    async with serving(classifier(), "localhost:0", tmp_path) as gateway:
        client = Client(gateway.url, gateway.token)
        await client.subscribe("cats", ["cat"])
        poll = asyncio.create_task(client.frames("cats", wait=300))
        await asyncio.sleep(0.1)
    async with client:
        assert await poll == []


@in_loop
async def test_a_model_that_lacks_a_subscribed_class_is_refused_and_nothing_is_lost(tmp_path):
    async with connected(tmp_path) as client:
        await client.subscribe("cats", ["cat"])
        receipt = await client.send(picture())
    with pytest.raises(EdgesiftError, match=r"subscription 'cats'.*no class 'cat'"):
        async with connected(tmp_path, classifier(("owl", "dog", "fox"))):
            pass
    async with connected(tmp_path, classifier(("owl", "dog", "cat"))) as client:
        assert await drain(client, "cats") == {receipt.id: picture()}
        assert (await client.send(picture("fox"))).forwarded_to == ["cats"]


@in_loop
async def test_a_class_matches_however_its_accents_are_stored(tmp_path):
    stored = unicodedata.normalize("NFD", "hérisson")
    async with connected(tmp_path, classifier((stored, "dog", "fox"))) as client:
        await client.subscribe("s", [unicodedata.normalize("NFC", stored)])
        assert (await client.send(picture())).forwarded_to == ["s"]


@in_loop
async def test_a_frame_that_is_held_back_is_counted_unless_it_was_unwanted_anyway(tmp_path):
    async with connected(tmp_path) as client:
        status = await client.subscribe("s", hold_back=["cat"], hold_back_recall=0.9)
        assert (status.excepted, status.hold_back, status.hold_back_recall) == (("cat",), ("cat",), 0.9)
        # A cat, a dog that might be a cat, and a dog.
        assert [(await client.send(grey(level))).forwarded_to for level in (0, 68, 128)] == [[], [], ["s"]]
        assert (await client.subscription("s")).skipped == {"held_back": 1}
        async with client._session.get(client._url / "metrics") as metrics:
            assert 'skipped_total{reason="held_back",subscription="s"} 1' in await metrics.text()
