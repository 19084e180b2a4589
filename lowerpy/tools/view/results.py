"""What `verify`, `profile` and `convert` found, as figures by layer and lines of text."""

from lowerpy.ir.networkx_view import Fields, plain
from lowerpy.tools.convert import Conversion
from lowerpy.tools.profile import Profile
from lowerpy.tools.verify import Verification

Result = Verification | Profile | Conversion


def describe_result(result: Result) -> Fields:
    """Each of the `figures` has the names of a layer or its tensors, its operator, and a number."""
    faults = {}
    if isinstance(result, Profile):
        kind, notes = "time", [f"{result.latency * 1000:.3f} ms on {result.runtime}", *result.notes]
        figures = [(x.tensors or [x.name], x.operator, x.seconds) for x in result.layers]
    elif isinstance(result, Verification):
        kind, notes = "error", str(result).splitlines()
        figures = [([name], "", float(error.sqnr)) for name, error in result.layer_errors.items()]
        faults = {result.parting.difference.name: str(result.parting)} if result.parting else {}
    else:
        kind, report = "noise", result.quantization
        notes = [f"will not run: {why}" for why in result.will_not_run]
        notes += (report.lines() if report else []) + result.notes
        figures = [([name], "", float(x)) for name, x in report.damage.items()] if report else []
    return {"kind": kind, "figures": plain(figures), "notes": notes, "faults": faults}
