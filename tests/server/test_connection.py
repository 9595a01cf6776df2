import asyncio

from hypothesis import given
from hypothesis import strategies as st

from whonext.server.connection import MAX_HELD, _BatchingTransport

TURN = None  # of the event loop


class Socket(asyncio.Transport):
    def __init__(self):
        self.writes, self.closed = [], False

    def write(self, data):
        assert not self.closed
        self.writes.append(data)

    def close(self):
        self.closed = True

    def is_closing(self):
        return self.closed


def written(events, end=lambda transport, socket: None):
    async def play():
        transport = _BatchingTransport(socket := Socket())
        for event in events:
            if event is TURN:
                await asyncio.sleep(0)
            else:
                transport.write(event)
        end(transport, socket)
        await asyncio.sleep(0)
        return socket.writes

    return asyncio.run(play())


def test_a_turn_has_one_write_and_a_lone_chunk_waits_for_no_other():
    assert written([b"head", b"body", b"a", TURN, b"b", TURN, b"c"]) == [b"headbodya", b"b", b"c"]


def test_a_burst_is_written_as_it_comes_so_that_a_slow_client_can_hold_it_up():
    half = b"x" * (MAX_HELD // 2)
    assert written([half] * 5, lambda _, socket: socket.close()) == [half * 2] * 2


@given(st.lists(st.binary(max_size=3) | st.just(TURN)))
def test_all_that_was_written_is_sent_in_order_before_closing(events):
    assert b"".join(written(events, lambda transport, _: transport.close())) == b"".join(filter(None, events))


def test_nothing_is_sent_to_a_client_that_has_left(caplog):
    assert written([b"late"], lambda _, socket: socket.close()) == []
    assert not caplog.records
