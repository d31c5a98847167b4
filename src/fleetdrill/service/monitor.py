"""`/metrics` for Prometheus, and `/health`. Needs the extra `service`."""

import errno
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import accumulate
from math import inf
from typing import Any

import msgspec
from prometheus_client import CollectorRegistry, ProcessCollector, make_wsgi_app, start_http_server
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from fleetdrill.broker.dial import explain
from fleetdrill.errors import CouldNotRun
from fleetdrill.service.vitals import LATENCY_BOUNDS_S, Vitals


class _VitalsCollector(Collector):
    def __init__(self, vitals: Vitals) -> None:
        self._vitals = vitals

    def collect(self) -> Iterator[Metric]:
        vitals = self._vitals
        tempo_per_s = inf if vitals.tempo_per_s is None else vitals.tempo_per_s
        for name, meaning, value in (
            ("healthy", "1 if /health says so", not vitals.problems()),
            ("lag_seconds", "Age of the oldest uncommitted message", vitals.lag_s),
            ("waiting_messages", "History and status not yet written", vitals.waiting_messages),
            ("tempo", "History messages a second allowed to each device", tempo_per_s),
            ("speaking_devices", "Devices heard lately", vitals.speaking_devices),
            (
                "silent_devices",
                "Devices that have just gone dark, or did together",
                vitals.silent_devices,
            ),
        ):
            yield GaugeMetricFamily(f"fleetdrill_{name}", meaning, value)
        for name, meaning, value in (
            (
                "committed_blocks",
                "History messages committed, repeats too",
                vitals.committed_blocks,
            ),
            ("pages", "Temperature alarms raised", vitals.pages),
            ("set_aside_messages", "Messages that could not be decoded", vitals.set_aside),
            (
                "shed_messages",
                "Messages dropped unacknowledged to bound memory",
                vitals.shed_messages,
            ),
        ):
            yield CounterMetricFamily(f"fleetdrill_{name}", meaning, value)
        bounds = map(floatToGoString, LATENCY_BOUNDS_S)
        yield HistogramMetricFamily(
            "fleetdrill_live_latency_seconds",
            "From a sample's time to its arrival at the alarm engine",
            buckets=list(zip(bounds, accumulate(vitals.live_by_latency), strict=True)),
            sum_value=vitals.live_latency_sum_s,
        )


@contextmanager
def monitoring(host: str, port: int, vitals: Vitals) -> Iterator[None]:
    registry = CollectorRegistry()
    registry.register(_VitalsCollector(vitals))
    ProcessCollector(registry=registry)
    metrics = make_wsgi_app(registry)

    def answer(request: dict[str, Any], respond: Any) -> Iterable[bytes]:
        if request["PATH_INFO"] == "/metrics":
            return list(metrics(request, respond))
        if request["PATH_INFO"] != "/health":
            respond("404 Not Found", [("Content-Type", "text/plain")])
            return [b"There are /metrics and /health.\n"]
        problems = vitals.problems()
        status = "503 Service Unavailable" if problems else "200 OK"
        respond(status, [("Content-Type", "application/json")])
        return [msgspec.json.encode({"healthy": not problems, "problems": problems})]

    try:
        server, _ = start_http_server(port, host, registry)
    except OSError as error:
        cause = "the port is taken" if error.errno == errno.EADDRINUSE else explain(error)
        raise CouldNotRun(f"cannot serve metrics on {host}:{port}: {cause}") from None
    server.set_app(answer)
    try:
        yield
    finally:
        server.shutdown()
        server.server_close()
