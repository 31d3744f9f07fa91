import asyncio

from edgesift.gateway.util.backoff import Backoff


def test_pauses_double_up_to_the_longest_and_start_over():
    backoff = Backoff(first=1, longest=8)
    for ceiling in 1, 2, 4, 8, 8:
        assert ceiling / 2 <= backoff.next() <= ceiling
    backoff.reset()
    assert backoff.next() <= 1


def test_a_servers_retry_after_replaces_the_pause():
    asyncio.run(asyncio.wait_for(Backoff(first=3600).wait(retry_after=0), 30))
