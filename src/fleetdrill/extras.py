"""Optional dependencies."""

from importlib.util import find_spec

from fleetdrill.errors import CouldNotRun

_MODULES = {
    "tune": ("optuna",),
    "cluster": ("distributed",),
    "schedule": ("dbos", "apprise", "croniter"),
    "postgres": ("psycopg",),
    "redis": ("redis",),
    "service": ("prometheus_client",),
    "firmware": ("wasmtime", "ziglang"),
}


def require_extra(extra: str, needed_by: str) -> None:
    for module in _MODULES[extra]:
        if find_spec(module) is None:
            raise CouldNotRun(f"{needed_by} needs {module}: pip install 'fleetdrill[{extra}]'")
