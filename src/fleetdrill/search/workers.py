"""What searches and chaos ask of the processes that compute for them."""

from typing import Any, Protocol


class AnyJob(Protocol):
    @property
    def key(self) -> str: ...

    def compute(self) -> Any: ...


class Workers(Protocol):
    count: int

    @property
    def lost(self) -> int:
        """Jobs that were under way on a worker when it died."""

    def submit(self, job: AnyJob) -> None: ...

    def next_finished(self) -> tuple[AnyJob, Any]: ...

    def close(self) -> None: ...
