"""Writes the report: one self-contained page, with its tables and figures as files beside it."""

import base64
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jinja2

from engiopt_flow import __version__
from engiopt_flow.report import formats
from engiopt_flow.report.cases import cases_csv
from engiopt_flow.report.choice import choose_rows
from engiopt_flow.report.collect import collect
from engiopt_flow.report.figures import pictures, render
from engiopt_flow.report.series import Section, describe_settings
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


def write_report(root: Path, out: Path, rows: Sequence[str] = ()) -> Path:
    """Report on every run below `root`, or on the chosen `rows`, and return the page's path."""
    sections, skipped = collect(root)
    for reason in skipped:
        progress.log.warning("Left out: %s", reason)
    files = {"cases.csv": cases_csv(sections).encode()}
    sections = choose_rows(sections, rows) if rows else sections
    storage.make_folder(out, "--out")
    tables = make_tables(sections)
    files |= {
        f"tables/{table.name}.{ending}": write(table).encode()
        for table in tables
        for ending, write in _FORMATS.items()
    }
    parts, wanted = [], [pictures(section) for section in sections]
    with progress.stage("Drawing", sum(map(len, wanted))) as advance:
        for number, (section, own) in enumerate(zip(sections, wanted, strict=True), 1):
            shown = []
            for name, (draw, caption) in own.items():
                if figure := draw(section):
                    stem, caption = (
                        f"figures/{number}-{name}",
                        f"{caption} {section.setting}.",
                    )
                    files |= {f"{stem}.{kind}": render(figure, kind) for kind in ("png", "pdf")}
                    files[f"{stem}.tex"] = formats.latex_figure(stem, caption).encode()
                    image = base64.b64encode(files[f"{stem}.png"]).decode()
                    shown.append({"caption": caption, "data": image})
                advance(1)
            parts.append({"section": section, "pictures": shown, "runs": _provenance(section)})
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("engiopt_flow.report"), autoescape=True, trim_blocks=True
    )
    page = environment.get_template("report.html").render(
        parts=parts,
        tables=[table.for_reading() for table in tables],
        skipped=skipped,
        formats=formats,
        version=__version__,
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
