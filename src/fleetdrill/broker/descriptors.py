"""Room for a socket for every device."""

import resource
from contextlib import suppress

# macOS reports no hard limit, yet refuses a soft one above a ceiling of its own.
_LIMITS_TO_TRY = (1_048_576, 65_536, 10_240)


def raise_descriptor_limit() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    for limit in _LIMITS_TO_TRY:
        wanted = limit if hard == resource.RLIM_INFINITY else min(limit, hard)
        if soft == resource.RLIM_INFINITY or soft >= wanted:
            return
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
            return
