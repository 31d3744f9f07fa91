"""What reaches the gateway from a scene that is mostly still. The stream is a stand-in with its own clock."""

import numpy as np
import pytest

from edgesift.gateway.api.schemas import Receipt
from edgesift.gateway.sources.camera.watch import LargeStream, Watch
from edgesift.gateway.sources.settings import CameraSettings
from edgesift.streams.schedule import Schedule
from tests.gateway.peers import Recorder
from tests.gateway.support import in_loop

RATE, GROUP = 25, 50


class EndedError(Exception):
    pass


class Scene:
    """Both the stream and the gateway. Packet sizes never show anything, as if the subject were tiny."""

    preprocessings = Recorder.preprocessings

    def __init__(self, paint, seconds, is_wanted=lambda at: False, holds=False):
        self._paint, self._is_wanted, self._holds = paint, is_wanted, holds
        self._numbers, self._schedule, self._now = iter(range(seconds * RATE)), Schedule(0.2), 0
        self.handed_in, self.held_from, self.sizes = [], None, []

    async def watched(self, **settings):
        camera = CameraSettings(name="yard", url="rtsp://camera/", fps=5, **settings)
        with pytest.raises(EndedError):
            await Watch(camera, self, self, LargeStream(None, self)).run()
        return self

    def between(self, start, end):
        return [at for at in self.handed_in if start <= at < end]

    async def next_turn(self, is_still, is_behind):
        while not (choice := self._schedule.choose(self._now, is_still, is_behind)):
            if (number := next(self._numbers, None)) is None:
                raise EndedError
            self._now = number / RATE
            self._schedule.add(self._now, 100 if number % GROUP else 200_000, not number % GROUP, 1920 * 1080)
        return choice

    async def inputs(self, at, wanted):
        pixels = np.full(wanted[0].shape, 100, np.uint8)
        self._paint(pixels, at)
        return {wanted[0]: pixels}

    async def jpeg(self, at):
        return repr(at).encode()

    def hold_from(self, at):
        self.held_from = at

    def skipped(self, count=1):
        assert count == 0

    async def accept(self, frame, origin):
        self.handed_in.append(at := float(await frame.jpeg()))
        self.sizes.append(frame.size)
        if not (self._holds and at >= 10):
            frame.release()
        return Receipt(
            id="a-1", label="cat", confidence=1, exit=0, forwarded_to=["cats"] * self._is_wanted(at)
        )


def nothing(pixels, at):
    pass


def visitor(pixels, at):
    pixels[5, int(at * 5) % 32] += np.uint8(40 * (11.3 < at < 12.5))


def flicker(pixels, at):
    pixels[0, 0] = 50 * (int(at * 5) % 3)


@in_loop
async def test_a_still_scene_gives_its_keyframes_unless_that_is_turned_off():
    assert (await Scene(nothing, 16).watched()).between(6, 16) == [6, 8, 10, 12, 14]
    assert len((await Scene(nothing, 16).watched(skip_still=False)).between(6, 16)) == 50


@in_loop
async def test_a_change_at_a_keyframe_is_traced_back_in_order_and_followed_until_it_ends():
    scene = await Scene(visitor, 20).watched()
    assert scene.between(10, 13) == pytest.approx(np.arange(10, 13, 0.2), abs=0.05)
    assert scene.between(14, 20) == [14, 16, 18]


@in_loop
async def test_a_wanted_frame_is_traced_back_though_nothing_seems_to_have_changed():
    scene = await Scene(nothing, 20, is_wanted=lambda at: at > 11).watched()
    assert len(scene.between(10, 12)) == 10
    assert scene.between(14, 20) == [14, 16, 18]


@in_loop
async def test_a_printed_clock_comes_to_be_usual_but_a_wanted_subject_never_does():
    assert len((await Scene(flicker, 40).watched()).between(30, 40)) == 5
    assert len((await Scene(flicker, 40, is_wanted=lambda at: True).watched()).between(30, 40)) == 50


@in_loop
async def test_a_visitor_is_noticed_beside_a_printed_clock():
    scene = await Scene(lambda pixels, at: (flicker(pixels, at), visitor(pixels, at - 20)), 34).watched()
    assert len(scene.between(30, 32)) == 10


@in_loop
async def test_the_packets_of_frames_that_wait_as_context_are_kept_and_counted():
    scene = await Scene(nothing, 16, holds=True).watched()
    assert (scene.held_from, scene.sizes[-1]) == (10, 200_000 + 49 * 100)
    assert (await Scene(nothing, 16).watched()).held_from is None
