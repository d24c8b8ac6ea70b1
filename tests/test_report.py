"""The report, in a real browser."""

import csv
import shutil
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import pytest
from browsing import aggregated, chromium, profiled
from playwright.sync_api import expect
from studies import TINY_MODEL, collective, command, training

from steptime.output import charts, formats
from steptime.output.database import query
from steptime.output.report import write_report

HOSTILE, FORMULA = "</script><b>", "=1+1"
OF_A_PLAN = {
    "Breakdown",
    "Critical path",
    "Pipeline schedule",
    "Memory by stage",
    "Rank heat map",
    "Communication matrix",
    "Fabric load",
    "Layers",
}
OF_THE_SWEEP = {
    "Every scenario",
    "Along each swept key",
    "Time against memory",
    "Step time by scenario",
    "Measured beside simulated",
}


def reported(folder, study=None):
    if study:
        aggregated(folder, study)
    (folder / "figures").mkdir()
    write_report(folder / "report.html", HOSTILE, folder / "results.sqlite")
    return folder


def edited(source, folder, script=""):
    shutil.copy(source / "results.sqlite", folder)
    with closing(sqlite3.connect(folder / "results.sqlite")) as database:
        database.executescript(script)
    return reported(folder)


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    study = training(
        16,
        parallel={"pp": 2, "overlap_dp": False},
        budget={"tokens": "1T"},
        cluster={"prices": {"gpu": 1000}},
        sweep={"parallel.tp": [1, 2, 3]},
        cases=[
            {"name": HOSTILE},
            {"name": FORMULA, "faults": [{"kind": "slow_gpu", "rank": 5, "factor": 2}]},
        ],
        measured={HOSTILE: profiled(folder / "traces")},
    )
    return reported(folder, study)


@pytest.fixture(scope="module")
def browser():
    with chromium() as launched:
        yield launched


@pytest.fixture
def visit(browser):
    """Any complaint of a page, and any request but for the page itself, fails the test."""
    page, troubles = browser.new_page(offline=True), []
    page.on("console", lambda message: troubles.append(message.text))
    page.on("pageerror", troubles.append)
    page.on("request", lambda r: r.is_navigation_request() or troubles.append(r.url))

    def opened(folder, anchor=""):
        page.goto((folder / "report.html").as_uri() + anchor)
        return page

    yield opened
    page.close()
    assert troubles == []


def drawn(page):
    """The titles of the charts in sight, once each has marks."""
    figures = page.locator("figure:has(.chart):visible")
    with_marks = figures.filter(has=page.locator("svg .role-mark > [aria-label]"))
    expect(with_marks).to_have_count(figures.count(), timeout=60_000)
    return set(figures.locator("figcaption b").all_text_contents())


def column(page, title):
    at = page.locator("#scenarios th").all_text_contents().index(title) + 1
    return page.locator(f"#scenarios td:nth-child({at})").all_text_contents()


def marks(page, title):
    figure = page.locator("figure:visible", has=page.get_by_text(title, exact=True))
    labelled = figure.locator(".role-mark > [aria-label]")
    return labelled.evaluate_all("all => all.map((mark) => mark.ariaLabel)")


def test_it_leads_with_the_best_plan_its_best_change_and_the_slow_gpu(visit, sweep):
    database, answer = sweep / "results.sqlite", visit(sweep).locator("#answer")
    (best,) = query(database, "SELECT *, max(tokens_per_s) FROM scenarios")
    (change,) = query(
        database, "SELECT *, max(saving) FROM what_ifs WHERE kind = 'setting'"
    )
    assert answer.locator("h1").text_content() == best["name"]
    for words in [
        formats.count(best["tokens_per_s"]) + "tokens/s",
        formats.count(best["gpu_hours"]) + "GPU-hours",
        "16,000cost",
        "The largest loss is",
        f"{change['change']} saves {change['saving']:.1%}",
        "Slow GPURank 5 ",
    ]:
        assert words in answer.text_content()


def test_the_table_sorts_by_value_with_gaps_last(visit, sweep):
    page = visit(sweep)
    best_first = column(page, "Scenario")
    sql = "SELECT name FROM scenarios WHERE step_time_s ORDER BY step_time_s"
    rising = [row["name"] for row in query(sweep / "results.sqlite", sql)]
    invalid = [f"{HOSTILE} tp=3", f"{FORMULA} tp=3"]
    for expected in (rising + invalid, rising[::-1] + invalid, best_first):
        page.get_by_role("button", name="Step").click()
        assert column(page, "Scenario") == expected


def test_the_table_filters_by_words_and_by_values(visit, sweep):
    page = visit(sweep)
    page.get_by_label("tp", exact=True).select_option("tp: 2")
    assert column(page, "Scenario") == [f"{HOSTILE} tp=2", f"{FORMULA} tp=2"]
    page.get_by_role("searchbox").fill("SLOW_GPU ok")
    assert column(page, "Scenario") == [f"{FORMULA} tp=2"]
    page.get_by_label("tp", exact=True).select_option("tp: any")
    page.get_by_role("searchbox").fill("does not divide")
    assert column(page, "Status") == ["invalid", "invalid"]


def test_every_chart_of_every_run_is_drawn_and_names_stay_text(visit, sweep):
    page = visit(sweep)
    assert drawn(page) == OF_THE_SWEEP | OF_A_PLAN | {"What if"}
    *plans, measured = page.locator(".tabs a").all()
    assert len(plans) == 4
    for tab in plans[1:]:
        tab.click()
        expect(tab).to_have_attribute("aria-current", "true")
        assert drawn(page) == OF_THE_SWEEP | OF_A_PLAN
    measured.click()
    expect(measured).to_have_attribute("aria-current", "true")
    assert drawn(page) == OF_THE_SWEEP | {"Breakdown", "Step by step", "Rank heat map"}

    assert HOSTILE not in (sweep / "report.html").read_text()
    assert page.title() == f"{HOSTILE} · steptime"
    for place in (
        "nav b",
        "h1",
        "#scenarios td",
        ".tabs a",
        "svg text",
        "#left-out td",
    ):
        assert page.locator(place, has_text=HOSTILE).count(), place
    assert page.locator("b:not(nav b, .tiles b, figcaption > b)").count() == 0


def test_a_link_leads_to_a_run_whose_marks_have_tooltips(visit, sweep):
    page = visit(sweep, "#run-4")
    drawn(page)
    assert page.locator(".tabs [aria-current]").text_content() == f"{FORMULA} tp=2"
    page.locator("#run-4 [aria-label^='Rank 5 computes']").first.hover()
    expect(page.locator("#tip")).to_contain_text("Rank 5 computes for")


def test_figures_are_saved_with_their_data(sweep):
    titles = OF_THE_SWEEP | OF_A_PLAN | {"What if"}
    for stem in (sweep / "figures" / t.lower().replace(" ", "-") for t in titles):
        assert stem.with_suffix(".pdf").read_bytes().startswith(b"%PDF")
        assert ElementTree.parse(stem.with_suffix(".svg")).getroot().tag.endswith("svg")
    assert len(list((sweep / "figures").iterdir())) == 4 * len(titles)
    with (sweep / "figures" / "step-time-by-scenario.csv").open() as file:
        rows = [r for r in csv.DictReader(file) if r["scenario"] == f"'{FORMULA} tp=1"]
    sql = "SELECT step_time_s FROM scenarios WHERE name = ?"
    (line,) = query(sweep / "results.sqlite", sql, f"{FORMULA} tp=1")
    assert sum(float(row["time_s"]) for row in rows) == pytest.approx(
        line["step_time_s"]
    )


def test_the_same_database_gives_the_same_bytes(sweep, tmp_path):
    edited(sweep, tmp_path)
    # The converter numbers a PDF's fonts differently from run to run.
    figures = [path for path in (sweep / "figures").iterdir() if path.suffix != ".pdf"]
    for path in [sweep / "report.html", *figures]:
        assert (tmp_path / path.relative_to(sweep)).read_bytes() == path.read_bytes()


@pytest.fixture
def in_the_browser(monkeypatch):
    """As under `ulimit -v`, where the renderer cannot start. It is quicker, too."""
    monkeypatch.setattr(charts, "RENDERER_BYTES", 2)
    monkeypatch.setattr(charts.resource, "getrlimit", lambda _: (1, 1))


def test_a_search_that_finds_nothing_that_fits(visit, sweep, tmp_path, in_the_browser):
    script = f"""
        UPDATE scenarios SET fits = 0 WHERE status = 'ok';
        CREATE TABLE fallen (search, reason, plans, example);
        INSERT INTO fallen VALUES ('s', 'too little memory', 1234, 'tp=1');
        CREATE TABLE searches (search, plans, simulated, note, megatron, study);
        INSERT INTO searches VALUES ('s', 2000, 4, '3 GiB short', NULL, '{HOSTILE}');
    """
    page = visit(edited(sweep, tmp_path, script))
    answer = page.locator("#answer").text_content()
    assert "No scenario fits" in answer and "3 GiB short" in answer
    assert "too little memory1,234tp=1" in page.locator("#plan-search").text_content()
    assert page.locator("#plan-search pre").all_text_contents() == [HOSTILE]
    assert drawn(page) > OF_THE_SWEEP - {"Every scenario"} | OF_A_PLAN
    assert {path.suffix for path in (tmp_path / "figures").iterdir()} == {
        ".csv",
        ".json",
    }


def test_a_sweep_of_collectives_leads_with_bandwidth(visit, tmp_path):
    sweep = {
        "cluster.fabric.kind": ["torus", "dragonfly"],
        "workload.size": ["1 MiB", "1 GiB"],
    }
    fabric = {"fabric": {"nodes_per_leaf": 1}}
    page = visit(
        reported(tmp_path, collective("all_reduce", 1, 32, cluster=fabric, sweep=sweep))
    )
    assert "highest bus bandwidth" in page.locator(".verdict").text_content()
    assert page.locator("h1").text_content().endswith("size=1 GiB")
    assert drawn(page) >= {"Bus bandwidth against size", "Fabric load"}
    assert any(
        "kind=torus, 1 GiB" in m for m in marks(page, "Bus bandwidth against size")
    )


def test_a_large_cluster_stays_small_and_shows_its_slow_link(visit, tmp_path):
    study = training(
        1024,
        model=TINY_MODEL | {"layers": 64},
        training={"micro_batches": 64},
        parallel={"pp": 64, "tp": 2},
        faults=[{"kind": "slow_nic", "rank": 700, "factor": 8}],
        report={"what_if": False},
    )
    page = visit(reported(tmp_path, study))
    assert drawn(page) == OF_A_PLAN
    assert (tmp_path / "report.html").stat().st_size < 1e6
    stages = {mark.partition(",")[0] for mark in marks(page, "Pipeline schedule")}
    assert stages == {f"Stage {stage}" for stage in range(64)}
    hottest = [mark for mark in marks(page, "Fabric load") if "→" in mark][-1]
    assert "gpu700" in hottest


def test_jobs_and_sharded_operators(visit, tmp_path, in_the_browser):
    model = {
        "model": TINY_MODEL | {"layers": 2},
        "training": {"seq_len": 128, "global_batch": 8},
    }
    neighbour = {"workload": {"collective": "all_to_all", "size": "1 MiB"}}
    study = {
        "cluster": {"gpu": "H100", "gpus": 8},
        "jobs": [
            {"name": "sharded", "search": {"kind": "sharding"}} | model,
            {"name": HOSTILE} | neighbour,
        ],
    }
    page = visit(reported(tmp_path, study))
    assert "Operator sharding" in drawn(page)
    assert page.locator("svg text", has_text="→").count() > 10
    assert page.locator("figure:has-text('Slowdown') td", has_text=HOSTILE).count() == 1


def test_booleans_and_awkward_names(visit, tmp_path):
    names = ["constructor", "__proto__", "bell\a <!-- <script>"]
    cases = [{"name": name, "parallel.overlap_dp": name == names[0]} for name in names]
    cases[0]["training.recompute"] = "full"
    study = training(2, cases=cases, report={"what_if": False})
    page = visit(reported(tmp_path, study))
    assert drawn(page) >= {"Step time by scenario", "Along each swept key"}
    rows = zip(column(page, "Scenario"), column(page, "overlap_dp"), strict=True)
    assert dict(rows) == dict(zip(names, ["true", "false", "false"], strict=True))
    assert sum("Compute" in mark for mark in marks(page, "Step time by scenario")) == 3


def test_measured_runs_alone(visit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert command("analyze", profiled(tmp_path / "run")).exit_code == 0
    page = visit(tmp_path / "results" / "run")
    assert page.locator(".verdict").text_content() == "A measured run"
    assert drawn(page) == {"Breakdown", "Step by step", "Rank heat map"}
