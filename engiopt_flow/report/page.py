"""Writes the report: one self-contained page, with its tables and figures as files beside it."""

import base64
from pathlib import Path
from typing import Any

import jinja2

from engiopt_flow import __version__
from engiopt_flow.report import formats
from engiopt_flow.report.collect import Section, collect, describe_settings
from engiopt_flow.report.figures import PICTURES
from engiopt_flow.report.tables import make_tables
from engiopt_flow.results.folder import recover
from engiopt_flow.system import progress, storage
from engiopt_flow.system.errors import InputError

_FORMATS = {"csv": formats.to_csv, "md": formats.to_markdown, "tex": formats.to_latex}


def _provenance(section: Section) -> list[dict[str, Any]]:
    found = []
    for series in section.models():
        run, entries = series.first.run, series.entries.values()
        settings = run["settings"]
        facts = {
            "folder": series.first.folder.path.resolve().parent.name,
            "seeds": ", ".join(map(str, sorted(series.entries))),
            "preset": run["preset"],
            "data": f"{run['data']['note']} ({settings['data']})",
            "training data": f"{run['data']['train_rows']} rows, digest "
            f"{run['data']['train_digest']}",
            "back end": settings["backend"],
            **{
                name: describe_settings(settings[name])
                for name in ("protocol", "options", "sampling")
            },
            "code digests": ", ".join(f"{k} {v}" for k, v in settings["code"].items() if v),
            "hardware": "; ".join(sorted({entry.run["hardware"] for entry in entries})),
            "versions": ", ".join(f"{name} {version}" for name, version in run["versions"].items()),
        }
        if run["trained_elsewhere"]:
            facts["training data"] = "trained elsewhere, so not known to these runs"
        found.append({"label": series.label, "facts": facts})
    return found


def _previous_files(out: Path) -> set[str]:
    """What an earlier report wrote here, and so may be replaced."""
    record = recover(out / ".report.json")
    return set(record["files"]) if record else set()


def write_report(root: Path, out: Path) -> Path:
    """Report on every run below `root`, and return the page's path."""
    sections, skipped = collect(root)
    for reason in skipped:
        progress.log.warning("Left out: %s", reason)
    storage.make_folder(out, "--out")
    tables = make_tables(sections)
    files = {
        f"tables/{table.name}.{ending}": write(table).encode()
        for table in tables
        if table.rows
        for ending, write in _FORMATS.items()
    }
    parts = []
    with progress.stage("Drawing", len(sections) * len(PICTURES)) as advance:
        for number, section in enumerate(sections, 1):
            pictures = []
            for name, (draw, caption) in PICTURES.items():
                if image := draw(section):
                    files[f"figures/{number}-{name}.png"] = image
                    pictures.append({"caption": caption, "data": base64.b64encode(image).decode()})
                advance(1)
            parts.append({"section": section, "pictures": pictures, "runs": _provenance(section)})
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("engiopt_flow.report"), autoescape=True, trim_blocks=True
    )
    page = environment.get_template("report.html").render(
        parts=parts, tables=tables, skipped=skipped, formats=formats, version=__version__
    )
    files["report.html"] = page.encode()

    previous = _previous_files(out)
    for name in files.keys() - previous:
        if (out / name).exists():
            raise InputError(f"{out / name} exists and is from no report. Choose another --out.")
    storage.write_json(out / ".report.json", {"files": sorted(previous | files.keys())})
    for name, content in files.items():
        storage.write_bytes(out / name, content)
    for stale in (*out.glob("tables/*"), *out.glob("figures/*")):
        if stale.relative_to(out).as_posix() in previous - files.keys():
            stale.unlink()
    return out / "report.html"
