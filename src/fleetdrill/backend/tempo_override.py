"""An operator's orders about the tempo. They ride on the retained tempo, where devices see them
at once and a restarted backend finds them; devices ignore the extra fields."""

from typing import Literal

from fleetdrill.wire.messages import Tempo, WireError, json_decoder


class SignedTempo(Tempo, frozen=True):
    # The rate is an operator's, and stays whatever the lag.
    manual: bool = False
    by: Literal["backend", "operator"] = "backend"


_decode = json_decoder(SignedTempo)


def read_signed(payload: bytes) -> SignedTempo | None:
    try:
        return _decode(payload)
    except WireError:
        return None
