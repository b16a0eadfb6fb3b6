"""What `design` tells of its results."""

from engiopt_flow.cli.display import print_table
from engiopt_flow.core.spec import Spec
from engiopt_flow.results.folder import Record
from engiopt_flow.results.picture import short_names
from engiopt_flow.results.rows import number
from engiopt_flow.system.errors import EngioptError

_SHOWN_CASES = 20
_NAME_WIDTH = 24


def fail_on_unusable_solids(results: list[Record]) -> None:
    found = [(n, r, r.get("solid", {}).get("fault")) for n, r in enumerate(results, 1)]
    faults = [(f"{n} {_short(r['name'])}".strip(), fault) for n, r, fault in found if fault]
    if faults:
        listing = "".join(f"\n  Case {case}: {fault}" for case, fault in faults[:_SHOWN_CASES])
        raise EngioptError(
            f"{len(faults)} of {len(results)} cases have no usable solid, and got no SVG or STL. "
            f"The others are written, and results.csv lists each fault.{listing}"
        )


def _short(name: str) -> str:
    name = " ".join(name.split())
    return name if len(name) <= _NAME_WIDTH else f"{name[: _NAME_WIDTH - 3]}..."


def _print_checks(results: list[Record]) -> None:
    """What the solid of each part does under each load case."""
    rows = []
    for count, result in enumerate(results, 1):
        label, mass = _short(result.get("name") or str(count)), result["solid"]["mass"]
        for case, found in result["solid"]["cases"].items():
            cells = [*map(number, found.values()), "" if mass is None else number(mass)]
            rows.append([*[label] * (len(results) > 1), _short(case), *cells])
    header = ["load case", "compliance\nN mm", "deflection\nmm", "peak stress\nMPa", "mass\ng"]
    print()
    print_table([*["part"] * (len(results) > 1), *header], rows, left=1 + (len(results) > 1))
    print("A peak at a small load or support, or in a sharp corner, grows as the grid gets finer.")


def print_designs(results: list[Record], spec: Spec) -> None:
    named = any(result.get("name") for result in results)
    score = results[0].get("maximizes")
    sign = -1 if score else 1
    header = [
        *["name"] * named,
        *short_names(spec.names),
        score or "objective",
        "volume",
        "calls",
        "seconds",
    ]
    header += [f"solid's\n{score or 'objective'}", "joined", "thinnest\nmember"] * (
        "solid" in results[0]
    )
    rows = []
    for result in results[:_SHOWN_CASES]:
        row = [_short(result["name"])] if named else []
        row += [f"{value:g}" for value in result["conditions"].values()]
        row += [f"{sign * result['objective']:.5g}", f"{result['volume']:.4f}"]
        row += [str(result["iterations"]), number(result["seconds"])]
        if solid := result.get("solid"):
            row += [f"{sign * solid['objective']:.5g}", "yes" if solid["connected"] else "NO"]
            row.append(f"{solid['thinnest_member']:.3g} mm")
        rows.append(row[: len(header)])
    print_table(header, rows, left=int(named))
    if len(results) > _SHOWN_CASES:
        print(f"... and {len(results) - _SHOWN_CASES} more.")
    if "cases" in results[0].get("solid", {}):
        _print_checks(results[:_SHOWN_CASES])
    if "cold" in results[0]:
        calls, seconds = (sum(r[key] for r in results) for key in ("iterations", "seconds"))
        cold = {key: sum(r["cold"][key] for r in results) for key in results[0]["cold"]}
        ratio = sum(r["cold"]["objective"] - r["objective"] for r in results)
        ratio /= sum(abs(r["objective"]) for r in results) or 1
        print(
            f"The cold start took {cold['iterations']} calls and {cold['seconds']:.2f} s, and its "
            f"{score or 'objective'} is {sign * ratio:+.1%} from this. "
            f"Saved: {cold['iterations'] - calls} calls, "
            f"{cold['seconds'] - seconds:z.2f} s."
        )
    notes = [(n, note) for n, result in enumerate(results, 1) for note in result["notes"]]
    for case, note in notes[:_SHOWN_CASES]:
        print(f"Case {case}: {note}" if len(results) > 1 else f"Note: {note}")
    if len(notes) > _SHOWN_CASES:
        print(f"... and {len(notes) - _SHOWN_CASES} more notes in results.csv.")
