"""WebSocket framing, by the websockets package. paho's own answers a ping without a mask."""

from websockets.client import ClientProtocol
from websockets.frames import DATA_OPCODES, Frame
from websockets.protocol import State
from websockets.typing import Origin, Subprotocol
from websockets.uri import WebSocketURI

from fleetdrill.broker.address import BrokerAddress


class WebSocket:
    """Turns bytes into bytes, and touches no socket."""

    def __init__(self, address: BrokerAddress) -> None:
        scheme = "https" if address.uses_tls else "http"
        self._protocol = ClientProtocol(
            WebSocketURI(address.uses_tls, address.host, address.port, address.path, ""),
            origin=Origin(f"{scheme}://{address.url_host}:{address.port}"),
            subprotocols=[Subprotocol("mqtt")],
            max_size=None,
        )
        self._protocol.send_request(self._protocol.connect())

    @property
    def is_connecting(self) -> bool:
        return self._protocol.state is State.CONNECTING and not self._protocol.handshake_exc

    @property
    def is_open(self) -> bool:
        return self._protocol.state is State.OPEN and not self._protocol.parser_exc

    def unwrap(self, received: bytes) -> bytes:
        self._protocol.receive_data(received)
        frames = [each for each in self._protocol.events_received() if isinstance(each, Frame)]
        return b"".join(frame.data for frame in frames if frame.opcode in DATA_OPCODES)

    def wrap(self, data: bytes | bytearray = b"") -> bytes:
        """What to send: `data`, after any request or answer of the protocol's own."""
        if data and self.is_open:
            self._protocol.send_binary(bytes(data))
        return b"".join(self._protocol.data_to_send())
