"""The switches for runs of samples."""

from dataclasses import dataclass


@dataclass(slots=True)
class Runs:
    """Whether samples may wait, to be handed over in runs. A whole fleet shares one."""

    # While they would send nothing.
    when_silent: bool = True
    # While they would send only a steady live stream.
    when_steady: bool = False
    # The last sample of such a run may then wait for the next multiple of this.
    late_by_s: float = 0.0
