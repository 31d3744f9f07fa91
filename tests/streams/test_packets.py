import random

import pytest

from tests.images.videos import av, number_in, write_video

packets = pytest.importorskip("edgesift.streams.packets")


class Counting:
    def __init__(self, codec):
        self._codec, self.flush_buffers, self.count = codec, codec.flush_buffers, 0

    def decode(self, packet):
        self.count += 1
        return self._codec.decode(packet)


@pytest.fixture
def stream(tmp_path):
    """Forty packets, each at the time of its number, with a keyframe in every ten."""
    with av.open(write_video(tmp_path / "a.avi", codec="mpeg4")) as container:
        yield (
            [each for each in container.demux() if each.size],
            Counting(container.streams.video[0].codec_context),
        )


def filled(stream):
    buffer = packets.PacketBuffer()
    for number, packet in enumerate(stream[0]):
        buffer.add(packet, number)
    decoder = packets.Decoder(buffer, stream[1])
    return buffer, lambda at: (frame := decoder.frame(buffer.first_from(at))) and number_in(frame.to_image())


def test_frames_can_be_had_in_any_order(stream):
    _, shown = filled(stream)
    in_order = [shown(at) for at in range(40)]
    assert in_order == pytest.approx(range(40), abs=1) and stream[1].count == 40
    order = random.Random(0).choices(range(40), k=60)
    assert [shown(at) for at in order] == [in_order[at] for at in order]


def test_a_keyframe_needs_no_other_packet(stream):
    _, shown = filled(stream)
    assert [shown(at) for at in (10, 30, 30)] == pytest.approx([10, 30, 30], abs=1) and stream[1].count == 2


def test_only_whole_groups_before_a_time_are_dropped(stream):
    buffer, shown = filled(stream)
    buffer.keep_from(25)
    assert buffer.first_from(0).at == 20 and shown(25) == pytest.approx(25, abs=1)


def test_past_the_limit_a_frame_is_gone_and_never_wrong(stream, monkeypatch):
    monkeypatch.setattr(packets, "MAX_HELD_PACKETS", 15)
    _, shown = filled(stream)
    assert shown(27) is None and shown(33) == pytest.approx(33, abs=1)
