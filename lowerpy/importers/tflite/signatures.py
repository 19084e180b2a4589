"""A file's signatures, as names for the positions of its graphs' inputs and outputs."""

from lowerpy.formats.schema import Table
from lowerpy.importers.tflite.source import Source
from lowerpy.ir import Signature


def read_signature(
    table: Table, source: Source, positions: dict[int, int], notes: list[str]
) -> Signature:
    """Older converters left entries for tensors that they had removed, which LiteRT ignores."""
    key, subgraph = table.get("signature_key", ""), source.subgraphs[table["subgraph_index"]]

    def side(side: str) -> dict[str, int]:
        ends = list(subgraph.get(side, ()))
        places: dict[int, list[int]] = {}
        for position, index in enumerate(ends):
            places.setdefault(index, []).append(position)
        named, stale = {}, []
        for end in table.get(side, []):
            if found := places.get(end["tensor_index"]):
                named[end.get("name", "")] = found.pop(0) if len(found) > 1 else found[0]
            else:
                stale.append(end.get("name", ""))
        unnamed = sorted(set(range(len(ends))).difference(named.values()))
        # A signature's order is not its graph's, so only a single name can be placed.
        is_clear = len(stale) == len(unnamed) == 1
        for name in stale:
            fate = "it now names the only one that had no name" if is_clear else "it was left out"
            notes.append(f"{name!r} of signature {key!r} is not among its graph's {side}; {fate}")
        if is_clear:
            named[stale[0]] = unnamed[0]
        elif stale:
            for at in unnamed:
                name = subgraph["tensors"][ends[at]].get("name", "")
                named[name if name and name not in named else f"{side}:{at}"] = at
        return named

    return Signature(key, positions[table["subgraph_index"]], side("inputs"), side("outputs"))
