"""`[[sources]]` tables as people type them."""

import pytest

from edgesift.errors import EdgesiftError
from edgesift.gateway.settings import read_settings

BROKER = 'kind = "mqtt"\nurl = "mqtt://me:s3cret@broker"'


def read(tmp_path, table):
    (tmp_path / "gateway.toml").write_text(f'[[sources]]\nname = "yard"\n{table}')
    return read_settings(tmp_path / "gateway.toml").sources[0]


@pytest.mark.parametrize("topic", ["#", "+", "a/+/b/#", "/a//Tür", "$share/group/a/+"])
def test_a_sound_topic_is_kept(tmp_path, topic):
    assert read(tmp_path, f'{BROKER}\ntopic = "{topic}"').topic == topic


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        *[
            (f'{BROKER}\ntopic = "{topic}"', "whole level")
            for topic in ["a#", "#/a", "a+/b", "+a", r"a\u0000"]
        ],
        (f'{BROKER}\ntopic = "a"\npasword = "s3cret"', "pasword"),
        ('kind = "camera"\nurl = "file://host/s3cret"', "must start with rtsp://"),
        ('kind = "camera"\nurl = "rtsp://me:s3cret/1@host/"', "as `password`"),
        ('kind = "camera"\nurl = "rtsp://me:s3cret@host/"\nfps = 0', "fps"),
        ('kind = "camera"\nurl = "rtsp://host/"\nforward_url = "rtsp://me:s3cret/1@host/"', "as `password`"),
        ('kind = "camera"\nurl = "rtsp://host/"\nforward_url = "http://me:s3cret@host/"', "must be RTSP"),
        ('kind = "camera"\nurl = "http://me:s3cret@host/"\nhardware = "cuda"', "needs an RTSP"),
        ('kind = "folder"\npath = "in"\ndelete = "no"', "delete"),
    ],
)
def test_a_mistake_is_named_without_the_secret(tmp_path, table, cause):
    with pytest.raises(EdgesiftError, match=cause) as caught:
        read(tmp_path, table)
    assert "s3cret" not in str(caught.value)
