import csv
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scipy import stats
from support import MEAN_PLUGIN, SHAPE, TINY_FLAGS, user_columns

import engiopt_flow as ef
from engiopt_flow.report import figures, statistics
from engiopt_flow.report.collect import collect
from engiopt_flow.results import published
from engiopt_flow.results.published import published_result


def table(name):
    with Path(f"report/tables/{name}.csv").open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def test_the_report_summarizes_seeds_as_the_paper_does(smoke, engiopt, monkeypatch):
    monkeypatch.setitem(published._GRIDS, "beams2d", list(SHAPE))
    results = [smoke(seed=seed) for seed in (1, 2, 3)]
    for result in results:
        smoke("uniform", seed=result.record["seed"])
        ef.evaluate(result.run_dir, steps=16, workers=1, device="cpu")
    assert engiopt("report", "runs")[0] == 0
    rows = {row["start"]: row for row in table("table1-optimization")}
    assert list(rows) == [
        "cfm", "cfm + polish", "uniform", "uniform + polish", "cold start", "nearest neighbour",
        "nearest neighbour + polish", "reference", "cfm (published)",
    ]  # fmt: skip
    cog, fog = ([result.metrics[name] for result in results] for name in ("cog", "fog"))
    found = [float(rows["cfm"][name]) for name in ("seeds", "COG", "COG deviation", "FOG")]
    assert found == pytest.approx([3, np.median(cog), np.std(cog, ddof=1), np.mean(fog)])
    assert [row["start"] for row in table("table4-solver-optimization")][:2] == [
        "cfm, euler 16",
        "cfm, euler 32",
    ]
    assert {row["seeds"] for row in table("differences")} == {"3"}
    page = Path("report/report.html").read_text(encoding="utf-8")
    assert page.count("data:image/png") == 6
    assert not re.search(r'(src|href)="(?!data:|#)', page)
    assert engiopt("report", "runs")[0] == 0  # its own files may be replaced


def test_unlike_runs_are_never_pooled(smoke):
    np.savez("mine.npz", **user_columns())
    changes = [
        {},
        {"data": "mine.npz"},
        {"max_iter": 3},
        {"backend": "engibench"},
        {"train_rows": 5},
    ]
    for seed, change in enumerate(changes):
        smoke("nearest", seed=seed, **change)
    sections, _ = collect(Path("runs"))
    assert len({section.title for section in sections}) == 4
    models = [series for section in sections for series in section.models()]
    assert [len(series.entries) for series in models] == [1] * 5
    assert "nearest (train_rows=5)" in {series.label for series in models}


def test_names_stay_text(smoke, engiopt):
    for seed, name in enumerate(["<b>&_%", "=1+1", r"$\bad{$"]):
        file = smoke("nearest", seed=seed).run_dir / "run.json"
        record = json.loads(file.read_text())
        record["settings"]["generator"] = name
        file.write_text(json.dumps(record))
    assert engiopt("report", "runs")[0] == 0
    page = Path("report/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;&amp;_%" in page and "<b>&_%" not in page
    assert (
        r"\textless{}b\textgreater{}\&\_\%"
        in Path("report/tables/table1-optimization.tex").read_text()
    )
    assert r"\<b\>\&\_%" in Path("report/tables/table1-optimization.md").read_text(encoding="utf-8")
    assert {"'=1+1", "<b>&_%"} <= {row["start"] for row in table("table1-optimization")}


def test_damaged_runs_are_named_and_a_users_file_is_kept(smoke, engiopt):
    smoke("nearest")
    (smoke("nearest", seed=2).run_dir / "run.json").write_text("{")
    assert "seed-02" in engiopt("report", "runs")[2]
    Path("mine").mkdir()
    Path("mine/report.html").write_text("mine")
    assert engiopt("report", "runs", "--out", "mine")[0] == 2
    assert Path("mine/report.html").read_text() == "mine"


def test_the_interval_of_a_mean_is_the_normal_one():
    values = np.random.default_rng(0).normal(5, 1, 100)
    expected = stats.norm.interval(0.95, values.mean(), values.std() / 10)
    assert statistics.interval(values, "fog") == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(("data", "departure"), [("local", "10x20"), ("mine.npz", "own data")])
def test_the_papers_figures_stand_only_beside_its_problem(engiopt, monkeypatch, data, departure):
    np.savez("mine.npz", **user_columns())
    if data != "local":
        monkeypatch.setitem(published._GRIDS, "beams2d", list(SHAPE))
    printed = engiopt("run", *TINY_FLAGS, "--data", data)[1]
    assert departure in printed and "(published)" not in printed
    assert engiopt("report", "runs")[0] == 0
    rows = table("table1-optimization")
    assert {row["problem"] for row in rows} == {f"beams2d ({departure})"}
    assert not [row for row in rows if "published" in row["start"]]


def test_a_name_holds_what_differs_and_the_remarks_hold_the_rest(smoke, engiopt):
    for width in (16, 24):
        smoke(epochs=3, width=width)
    assert engiopt("report", "runs")[0] == 0
    row = table("table1-optimization")[0]
    assert (row["start"], row["remarks"].partition(";")[0]) == ("cfm (width=16)", "epochs=3")
    assert "$^{1}$epochs=3" in Path("report/tables/table1-optimization.tex").read_text()


@pytest.mark.parametrize("seeds", [3, 10])
def test_noise_is_rarely_called_a_difference_and_a_paired_shift_is(seeds):
    rng = np.random.default_rng(0)
    draws = rng.normal(size=(300, 2, seeds))
    assert np.mean([statistics.paired_difference(a, b, "fog").clear for a, b in draws]) < 0.08
    shared = 100 * rng.normal(size=seeds)
    assert statistics.paired_difference(shared + 1 + 0.01 * draws[0, 0], shared, "cog").clear
    assert statistics.paired_difference(shared[:2] + 1, shared[:2], "cog").clear is None


def test_published_figures_give_the_papers_stated_ratios():
    flow = published_result("beams2d", "cfm", {"solver": "euler", "steps": 16})
    ratio = (
        flow["samples_per_second"][0]
        / published_result("beams2d", "diffusion")["samples_per_second"][0]
    )
    heat = [
        published_result("heatconduction2d", name)["cog_with_start"][0]
        for name in ("diffusion", "cfm")
    ]
    assert (round(ratio, 1), round(heat[0] / heat[1], 2)) == (65.8, 6.54)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs TeX")
def test_the_latex_compiles_whatever_the_names(smoke, engiopt):
    names = [
        "σ ≥ 0.5 Ω",
        "a_long_name_that_wraps *starred* [b]",
        "Träger ą ő ß 中 🙂 \x07",
        r"\bad{$%",
    ]
    for seed, name in enumerate(names):
        file = smoke("nearest", seed=seed).run_dir / "run.json"
        record = json.loads(file.read_text())
        record["settings"]["generator"] = name
        file.write_text(json.dumps(record))
    assert engiopt("report", "runs")[0] == 0
    inputs = "".join(rf"\input{{{file.as_posix()}}}" for file in Path().rglob("*.tex"))
    Path("paper.tex").write_text(
        rf"\documentclass{{article}}\usepackage{{booktabs,adjustbox}}\graphicspath{{{{report/}}}}"
        rf"\begin{{document}}{inputs}\end{{document}}"
    )
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], check=True, timeout=120)


def test_latex_keeps_what_a_name_says():
    from engiopt_flow.report.latex import latex_text

    assert latex_text("*σ ≥ é 中") == r"{*}$\sigma$ $\geq$ \'{e} {[}U+4E2D{]}"


@pytest.mark.parametrize(("split", "word"), [("val", "validation"), ("test", "test")])
def test_every_table_names_its_split(smoke, engiopt, monkeypatch, split, word):
    monkeypatch.setitem(published._GRIDS, "beams2d", list(SHAPE))
    smoke(split=split)
    assert engiopt("report", "runs")[0] == 0
    files = list(Path("report/tables").iterdir())
    assert len(files) == 21
    for file in files:
        assert re.search(rf",{word}\n|\| {word} \||on 3 {word} pairs", file.read_text("utf-8"))
        assert split == "test" or "published" not in file.read_text("utf-8")


def test_versions_are_numbered_by_time_and_a_copy_counts_once(smoke):
    made = []
    for scale in (0.9, 0.5, 0.7, 0.6):
        Path("mine.py").write_text(MEAN_PLUGIN.replace("axis=0)", f"axis=0) * {scale}"))
        made.append(smoke("./mine.py:Mean").metrics["cog"])
    shutil.copytree("runs/beams2d", "runs/backup")
    [section], _ = collect(Path("runs"))
    names = ["Mean", *(f"Mean [version {number}]" for number in (2, 3, 4))]
    assert [(s.label, s.values("cog").item()) for s in section.models()] == list(
        zip(names, made, strict=True)
    )


def test_the_papers_row_is_the_one_for_the_same_solver(smoke, engiopt, monkeypatch):
    monkeypatch.setitem(published._GRIDS, "beams2d", list(SHAPE))
    folder = smoke().run_dir

    def papers_row(*flags):
        return re.findall(
            r"\(published\) +(\S+)", engiopt("evaluate", folder, "--workers", 1, *flags)[1]
        )

    assert papers_row() == ["1.17"]
    assert papers_row("--solver", "midpoint", "--steps", 8) == ["1.15"]
    assert papers_row("--solver", "rk4") == papers_row("--split", "val") == []


def test_rows_are_chosen_renamed_and_ordered_and_the_csv_keeps_every_case(smoke, engiopt):
    results = [smoke(width=width) for width in (16, 24)]
    rows = "cold start", "cfm (width=24) + polish=Ours = best", "cfm (width=16)"
    assert engiopt("report", "runs", "--rows", *rows)[0] == 0
    assert [row["start"] for row in table("savings")] == ["cold start", "Ours = best", rows[2]]
    cases = table("../cases")
    assert len(cases) == 8 * 3
    cogs = [float(case["cog"]) for case in cases if case["start"] == rows[2]]
    assert np.median(cogs) == pytest.approx(results[0].metrics["cog"])
    status, _, error = engiopt("report", "runs", "--rows", "cold")
    assert (status, "cold start" in error) == (2, True)


@pytest.mark.parametrize(("noise", "is_marked"), [(0.01, True), (50, False)])
def test_the_best_is_marked_only_clear_of_noise(smoke, engiopt, noise, is_marked):
    for seed, luck in enumerate((-1, 0, 1)):
        file = smoke("nearest", seed=seed).run_dir / "eval/test-cold/metrics.json"
        others = [
            json.loads(f.read_text())["metrics"]["fog"]
            for f in file.parent.parent.glob("*-nearest/metrics.json")
        ]
        record = json.loads(file.read_text())
        record["metrics"]["fog"] = others[0] - 5 + noise * luck
        file.write_text(json.dumps(record))
    assert engiopt("report", "runs", "--rows", "cold start", "nearest neighbour")[0] == 0
    assert bool(table("table1-optimization")[0].get("FOG best")) == is_marked


def test_polished_rows_are_compared_and_no_row_with_itself_and_no_table_is_empty(smoke, engiopt):
    for name in ("nearest", "uniform", "cfm"):
        smoke(name)
    assert engiopt("report", "runs")[0] == 0
    pairs = {(row["first"], row["second"]) for row in table("differences")}
    assert ("cfm + polish", "nearest neighbour + polish") in pairs
    assert not pairs & {("nearest", "nearest neighbour"), ("uniform", "cold start")}
    page = Path("report/report.html").read_text(encoding="utf-8")
    assert "Table 3" not in page and "<tbody>\n</tbody>" not in page


def test_a_study_gives_a_ranking_a_curve_and_a_table_of_other_cases(engiopt):
    Path("far.csv").write_text("volfrac\n0.6\n0.7\n")
    Path("study.toml").write_text(
        'generators = ["nearest"]\npreset = "smoke"\nshape = "10x20"\ntiming = false\n'
        'options = { train_rows = [2, 16] }\nevaluate = [{ cases = "far.csv" }]\n'
    )
    assert engiopt("study", "study.toml")[0] == engiopt("report", "runs")[0] == 0
    ranked = [row for row in table("ranking") if row["start"] == "nearest"]
    assert [row["problem"] for row in ranked[::2]] == [
        "beams2d (10x20)",
        "beams2d (10x20, far.csv)",
    ]
    assert [row["rank"] for row in ranked] == ["1", "2"] * 2
    assert float(ranked[0]["COG"]) < float(ranked[1]["COG"])
    assert Path("report/figures/1-sweep-train_rows.pdf").read_bytes().startswith(b"%PDF")


def test_an_earlier_releases_row_and_its_repeat_count_once(smoke):
    run = smoke("nearest").run_dir
    for place in list((run / "eval").iterdir()):
        shutil.copytree(place, place.with_name(f"{place.name}-new"))
        record = json.loads((place / "metrics.json").read_text())
        del record["costs"], record["trial"], record["metrics"]["vendi"], record["metrics"]["iog"]
        record |= {"created": 1, "variant": "old"}
        (place / "metrics.json").write_text(json.dumps(record))
    [section], _ = collect(Path("runs"))
    assert [len(series.values("seconds_to_target")) for series in section.series] == [1] * 6


@pytest.mark.parametrize(("cases", "verdict"), [(4, "within noise"), (8, "first is better")])
def test_seeds_that_share_their_cases_need_enough_cases(smoke, engiopt, cases, verdict):
    """A sign test cannot reach 5% with under six, however well the seeds agree."""
    Path("far.csv").write_text("volfrac\n" + "".join(f"0.3{n}\n" for n in range(cases)))
    for seed in (1, 2, 3):
        ef.evaluate(smoke("coarse", seed=seed).run_dir, cases="far.csv", workers=1)
    assert engiopt("report", "runs", "--rows", "coarse", "cold start")[0] == 0
    [found] = [r for r in table("differences") if "far" in r["problem"] and r["metric"] == "COG"]
    assert (float(found["difference high"]) < 0, found["verdict"]) == (True, verdict)
    own, _ = (row for row in table("table1-optimization") if "far" in row["problem"])
    assert (float(own["FOG deviation"]), bool(own.get("COG best"))) == (0, cases > 5)


def test_a_curve_is_renamed_as_a_whole_and_each_generator_is_drawn(smoke, engiopt):
    Path("mean.py").write_text(MEAN_PLUGIN)
    for rows in (16, 4, 6):
        for generator in ("./mean.py:Mean", "nearest"):
            smoke(generator, train_rows=rows)
    [section], _ = collect(Path("runs"))
    assert [series.kind for series in figures._models(section, 2)] == ["Mean", "nearest"]
    assert "Of 6 models, 5 are shown" in figures.pictures(section)["worst"][1]
    assert engiopt("report", "runs", "--rows", "Mean (*)=Ours", "cold start")[0] == 0
    assert {row["start"] for row in table("ranking")} == {"Ours"}
    labels = [row["start"] for row in table("savings")]
    assert labels == [*(f"Ours (train_rows={rows})" for rows in (4, 6, 16)), "cold start"]
    assert "preset smoke" in Path("report/tables/savings.tex").read_text()
