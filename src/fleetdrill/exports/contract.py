"""The contract that an export is judged by, and how much of it one outage can vouch for."""

from pathlib import Path

from fleetdrill.checks.clauses import Figures
from fleetdrill.checks.contract import Contract
from fleetdrill.errors import BadInput
from fleetdrill.settings import read_toml, validated
from fleetdrill.units import show_duration


def read_contract(path: Path) -> Contract:
    """The `[sla]` table of a contract or a scenario; a file of its keys alone will do too."""
    settings = read_toml(path)
    if not settings:
        raise BadInput(f"{path} has no [sla] table")
    has_other_keys = "sla" in settings and set(settings) & set(Contract.model_fields)
    if has_other_keys:
        raise BadInput(f"{path}: {min(has_other_keys)} belongs below the line [sla]")
    return validated(Contract, settings.get("sla", settings), str(path))


def outage_caveat(figures: Figures, contract: Contract) -> str:
    """The outage that these devices went through, beside the contract's term."""
    lengths_s = [round(each.longest_outage_s) for each in figures if each.longest_outage_s]
    played = "no outage was tested"
    if lengths_s:
        shortest, longest = show_duration(min(lengths_s)), show_duration(max(lengths_s))
        is_one = shortest == longest
        played = (
            f"for an outage of {longest}" if is_one else f"for outages of {shortest} to {longest}"
        )
    if contract.no_loss_for is None:
        return played
    return f"{played}, where the contract's term is {show_duration(contract.no_loss_for)}"
