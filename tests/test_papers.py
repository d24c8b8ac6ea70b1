"""Figures as a paper wants them, and checking a colleague's rebuild."""

import json
import shutil
import sqlite3
from contextlib import closing
from xml.etree import ElementTree

import pytest
from browsing import aggregated
from studies import TINY_MODEL, collective, command, training, write

from steptime.output.report import write_report

CURVES = "bus-bandwidth-against-size"
SWEEP = collective(
    "all_reduce",
    0,
    16,
    workload={"size": ["1 MiB", "64 MiB"]},
    sweep={"collectives.algorithm": ["ring", "tree"]},
)
STUDY = training(
    8,
    model="model.yaml",
    sweep={"parallel.tp": [1, 2]},
    cases=[{"name": "baseline"}, {"name": "stages", "parallel.pp": 2}],
    report={"what_if": False},
)


def drawn(folder, study, looks):
    """What is wrong with the looks."""
    (folder / "figures").mkdir(parents=True)
    write(folder / "model.yaml", TINY_MODEL)
    aggregated(folder, study | {"report": {"what_if": False, "figures": looks}})
    return write_report(folder / "report.html", "paper", folder / "results.sqlite")


def svg(folder, name):
    root = ElementTree.parse(folder / "figures" / f"{name}.svg").getroot()
    texts = {each.text: each.get("font-size") for each in root.iterfind(".//{*}text")}
    return float(root.get("width")), float(root.get("height")), texts


def test_a_look_changes_the_saved_figure_and_not_the_page(tmp_path):
    ours = 'Ours\' "best" </svg>'
    look = {"width": 240, "height": 120, "font_size": 9, "x_title": "Message"}
    look |= {"y_title": "GB/s", "labels": {"algorithm=tree": ours}}
    assert not drawn(tmp_path, SWEEP, {"Bus bandwidth against size": look})
    width, height, texts = svg(tmp_path, CURVES)
    assert 240 < width < 330 and 120 < height < 220
    assert {"Message", "GB/s", ours, "algorithm=ring"} <= texts.keys()
    assert not {"Size", "algorithm=tree"} & texts.keys()
    assert set(texts.values()) == {"9px"}
    assert "Message" not in (tmp_path / "report.html").read_text().split("<script>")[0]
    saved = json.loads((tmp_path / "figures" / f"{CURVES}.vl.json").read_text())
    assert saved["width"] == 240 and len(saved["datasets"]["rows"]) == 4


def test_every_figure_takes_a_size(tmp_path):
    assert not drawn(tmp_path / "plain", STUDY, {})
    names = [path.stem for path in (tmp_path / "plain/figures").glob("*.svg")]
    looks = {name: {"width": 1500, "height": 700} for name in names}
    for name in ("against-the-baseline", "step-time-by-scenario"):
        looks[name]["labels"] = {"stages tp=2": "Both"}
    assert not drawn(tmp_path / "large", STUDY, looks)
    for name in names:
        width, height, texts = svg(tmp_path / "large", name)
        assert width > 1500 and height > 700, name
        assert ("Both" in texts) == ("labels" in looks[name])


def test_a_look_that_would_do_nothing_is_named(tmp_path):
    looks = {
        CURVES: {"labels": {"tree": "Ours"}},
        "critical-path": {"x_title": "Share"},
        "bus-bandwidth": {"width": 99},
    }
    label, title, name = drawn(tmp_path, SWEEP, looks)
    assert "it shows no 'tree'" in label and "algorithm=tree" in label
    assert "no such axis" in title and f"did you mean '{CURVES}'" in name
    assert (tmp_path / "report.html").is_file()


def built(folder, study=STUDY, model=TINY_MODEL):
    folder.mkdir()
    write(folder / "model.yaml", model)
    aggregated(folder, study)
    return folder


@pytest.fixture(scope="module")
def mine(tmp_path_factory):
    return built(tmp_path_factory.mktemp("lab") / "mine")


def compared(*arguments):
    result = command("compare", *arguments, "--json")
    rows = map(json.loads, result.stdout.splitlines())
    return result.exit_code, {(row["what"], row["where"]) for row in rows}


def test_a_rebuild_in_another_folder_and_order_agrees(mine, tmp_path):
    assert compared(mine, built(tmp_path / "same")) == (0, set())
    turned = built(tmp_path / "turned", STUDY | {"sweep": {"parallel.tp": [2, 1]}})
    assert compared(mine, turned) == (0, {("input", "study.yaml")})
    assert "All 4 scenarios agree" in command("compare", mine, turned).stdout


def test_a_changed_file_and_a_missing_scenario_are_named(mine, tmp_path):
    fewer = STUDY | {"sweep": {"parallel.tp": [1]}}
    status, found = compared(
        mine, built(tmp_path / "x", fewer, TINY_MODEL | {"layers": 6})
    )
    assert status == 1
    assert {("input", "model.yaml"), ("scenario", "stages tp=2")} <= found
    assert "scenarios.step_time_s" in dict(found)


@pytest.mark.parametrize(
    ("change", "tolerance", "what"),
    [
        (
            "UPDATE links SET utilisation = utilisation * 1.001",
            1e-6,
            "links.utilisation",
        ),
        ("UPDATE links SET utilisation = utilisation * 1.001", 0.01, None),
        ("UPDATE scenarios SET mfu = NULL WHERE scenario = 2", 0.5, "scenarios.mfu"),
        ("UPDATE collectives SET protocol = 'x'", 0.5, "collectives.protocol"),
        ("DELETE FROM layers WHERE rowid = 3", 0.5, "rows of layers"),
        ("DROP TABLE advice", 0.5, "table"),
    ],
)
def test_any_change_past_the_tolerance_is_found(
    mine, tmp_path, change, tolerance, what
):
    shutil.copy(mine / "results.sqlite", tmp_path)
    with closing(sqlite3.connect(tmp_path / "results.sqlite")) as database:
        database.executescript(change)
    status, found = compared(mine, tmp_path, "--tolerance", tolerance)
    assert (status, list(dict(found))) == ((1, [what]) if what else (0, []))


def test_what_is_not_results_is_refused(mine, tmp_path):
    for other in (tmp_path, mine / "study.yaml"):
        result = command("compare", mine, other)
        assert result.exit_code == 2 and "is not steptime's results" in result.stderr
