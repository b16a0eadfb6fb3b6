"""What a folder of runs holds, run by run."""

from pathlib import Path

from engiopt_flow.results.folder import Record, RunFolder, find_runs
from engiopt_flow.results.published import departures
from engiopt_flow.results.rows import ROWS
from engiopt_flow.system import storage
from engiopt_flow.system.errors import DamagedFileError, InputError


def list_runs(root: Path) -> list[Record]:
    """Each run's settings, state, score and size."""
    if not (folders := find_runs(root) if root.is_dir() else []):
        raise InputError(f"There are no runs in {root}. Give the --out of a run or study.")
    found = []
    for folder in folders:
        try:
            facts = describe_run(folder)
        except DamagedFileError:
            facts = {"state": "damaged"}
        except InputError:
            facts = {"state": "newer format"}
        files = [file for file in folder.path.rglob("[!.]*") if file.is_file()]
        found.append({"run_dir": str(folder.path), **facts, "bytes": sum(map(_size, files))})
    return found


def _size(file: Path) -> int:
    try:
        return file.stat().st_size
    except FileNotFoundError:  # a run that is under way drops checkpoints
        return 0


def describe_run(folder: RunFolder) -> Record:
    """Its settings and state, and once it is finished its model's metrics."""
    run = storage.read_json(folder.record_file)
    settings = run["settings"]
    facts = {name: settings[name] for name in ("problem", "generator")}
    facts |= {name: run[name] for name in ("preset", "seed", "changed")}
    facts["departures"] = departures(run)
    if not folder.selection_file.exists():
        epochs = f"epoch {len(folder.history())}/{settings['protocol']['epochs']}"
        return facts | {"state": "selecting" if folder.shortlist_file.exists() else epochs}
    records = [place.record() for place in folder.current_evaluations()]
    records.sort(key=lambda record: not record["variant"])  # those by the run's own code win
    own = [
        record
        for record in records
        if record.get("sampling", settings["sampling"]) == settings["sampling"]
        and not record.get("trial")
    ]
    for split in ("test", "val"):
        rows = {(r["source"], r["polished"]): r for r in own if r["split"] == split}
        if rows.keys() >= set(ROWS):
            scores = {group: rows[ROWS[0]][group] for group in ("metrics", "costs")}
            return facts | {"state": "finished", "split": split, **scores}
    return facts | {"state": "scoring"}
