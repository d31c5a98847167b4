"""What `fd_setting` tells a compiled firmware of its scenario."""

from fleetdrill.drills.scenario.tables import Group
from fleetdrill.wire.channels import step_of


def settings_of(group: Group, topic_prefix: str) -> dict[str, str]:
    """Durations are in seconds and sizes in bytes. The scenario's own settings are as written."""
    channels, firmware = group.all_channels, group.firmware
    settings: dict[str, object] = {
        "topic_prefix": topic_prefix,
        "group": group.name,
        "sample_every": group.sample_every,
        "low": group.low,
        "high": group.high,
        "alarm_after": group.alarm_after,
        **{key: value for key, value in firmware if key not in ("binary", "settings")},
        "channels": len(channels),
    }
    for at, channel in enumerate(channels):
        numerator, denominator = step_of(channel.step)
        own = {key: getattr(channel, key) for key in channel.__struct_fields__}
        own |= {"step_numerator": numerator, "step_denominator": denominator}
        settings |= {f"channels.{at}.{key}": value for key, value in own.items()}
    settings |= firmware.settings or {}
    return {key: _as_text(value) for key, value in settings.items() if value is not None}


def _as_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
