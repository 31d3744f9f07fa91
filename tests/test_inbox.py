from datetime import UTC, datetime

from edgesift.gateway.client.download import save_frame
from edgesift.inbox import REASONS, InboxFrame, read_inbox, slug
from tests.gateway.peers import delivery
from tests.gateway.support import picture

MOMENT = datetime(2026, 5, 1, 6, 30, tzinfo=UTC)


def test_an_inbox_keeps_why_each_frame_came_through_a_torn_line_and_among_other_files(tmp_path):
    kinds = {
        ("matched", None): {},
        ("audit", 0.01): {"audit": True, "audit_rate": 0.01, "unfamiliar": True},
        ("unfamiliar", None): {"unfamiliar": True},
        ("context", None): {"context": True},
    }
    expected = {}
    for number, (why, fields) in enumerate(kinds.items()):
        frame = delivery(id=f"a-{number}", label="red_fox", source="Tür/1", **fields)
        path = save_frame(tmp_path, frame, picture())
        expected[path.name] = InboxFrame(MOMENT, "Tür-1", slug("red_fox"), frame.id, *why)
        with (tmp_path / REASONS).open("ab") as file:
            file.write(b'\n["a-0", "cont\xff')
    old = "20260501T063000Z_yard_audit_audit_7_1.jpg"
    for name in "holiday.jpg", "20261301T000000Z_a_b_c.jpg", old:
        (tmp_path / name).touch()
    assert read_inbox(tmp_path) == expected | {old: InboxFrame(MOMENT, "yard", "audit", "7", "audit")}
