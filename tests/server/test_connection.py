import asyncio

from hypothesis import given
from hypothesis import strategies as st

from whonext.server.connection import _PairingTransport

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
        transport = _PairingTransport(socket := Socket())
        for event in events:
            if event is TURN:
                await asyncio.sleep(0)
            else:
                transport.write(event)
        end(transport, socket)
        await asyncio.sleep(0)
        return socket.writes

    return asyncio.run(play())


def test_headers_and_body_are_one_write_and_a_lone_chunk_waits_for_no_other():
    assert written([b"head", b"body", b"a", TURN, b"b"]) == [b"headbody", b"a", b"b"]


@given(st.lists(st.binary(max_size=3) | st.just(TURN)))
def test_all_that_was_written_is_sent_in_order_before_closing(events):
    assert b"".join(written(events, lambda transport, _: transport.close())) == b"".join(filter(None, events))


def test_nothing_is_sent_to_a_client_that_has_left(caplog):
    assert written([b"late"], lambda _, socket: socket.close()) == []
    assert not caplog.records
