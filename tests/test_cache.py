"""The store is never wrong: what each change recomputes, and recovering from harm."""

import json
import os
import random
import shutil
import signal
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pytest
from studies import TINY_MODEL, command, json_lines, merged, training, write

import steptime
from steptime.pipeline import filling, jobs
from steptime.pipeline.configuration import Configuration, plan_path
from steptime.pipeline.publishing import is_published, publish
from steptime.pipeline.shards import plan_jobs

STUDY = training(
    16, model="model.yaml", parallel={"pp": 2}, report={"what_if": False}
) | {"sweep": {"parallel.tp": [1, 2, 3], "cluster.routing": ["adaptive", "ecmp"]}}
DATABASE = Path("results/grid/results.sqlite")
RUN = [sys.executable, "-m", "steptime", "run", "grid.yaml", "--cores", "2"]


def dump(path=DATABASE):
    """All the tables, less the folder that they were made in."""
    with closing(sqlite3.connect(path)) as database:
        folder = str(path.absolute().parents[2])
        return [line.replace(folder, "") for line in database.iterdump()]


def entries():
    folders = Path("results/store").glob("[!.]*/[!.]*")
    return {(path.parent.name, path.name, path.stat().st_mtime_ns) for path in folders}


def run_jobs():
    """The workflow's jobs up to the database, without Snakemake. Counts what they made."""
    before = entries()
    for manifest in plan_jobs(Configuration([Path("grid.yaml")], [])).manifests:
        filling._builder.cache_clear()
        filling.fill_shard(manifest.replace(".done", ".json"), manifest, "1")
    jobs.aggregate(str(plan_path("grid")), "results/.work/outputs/grid/results.sqlite")
    return dict(
        Counter(stage for stage, *_ in entries() - before if stage != "details")
    )


def start(folder, study=STUDY):
    folder.mkdir(exist_ok=True)
    write(folder / "model.yaml", TINY_MODEL)
    write(folder / "grid.yaml", study)
    return folder


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(start(tmp_path / "work"))
    run_jobs()
    return Path.cwd()


def assert_as_clean(folder):
    kept = dump()
    shutil.rmtree(folder / "results")
    run_jobs()
    assert dump() == kept


@pytest.mark.parametrize(
    ("change", "recomputed"),
    [
        ({}, {}),
        ({"cluster": {"prices": {"gpu": 1}}}, {"metrics": 4}),
        ({"simulation": {"queue": "lifo"}}, {"simulate": 4, "metrics": 4}),
        (
            {"cluster": {"fabric": {"link_latency": "9 us"}}},
            {"topology": 1, "simulate": 4, "metrics": 4},
        ),
        (
            {"training": {"seq_len": 512}},
            {"program": 2, "flows": 2, "simulate": 4, "metrics": 4},
        ),
        (
            {"sweep": {"parallel.tp": [4, 2, 1]}},
            {"groups": 1, "program": 1, "flows": 1, "simulate": 2, "metrics": 2},
        ),
    ],
)
def test_a_setting_reruns_what_depends_on_it(folder, change, recomputed):
    write(folder / "grid.yaml", merged(STUDY, change))
    assert run_jobs() == recomputed
    assert_as_clean(folder)


def test_a_files_content_counts_and_its_time_does_not(folder):
    model = folder / "model.yaml"
    model.touch()
    assert run_jobs() == {}
    times = model.stat().st_atime_ns, model.stat().st_mtime_ns
    write(model, TINY_MODEL | {"layers": 6})
    os.utime(model, ns=times)
    assert run_jobs() == {"program": 2, "flows": 2, "simulate": 4, "metrics": 4}
    assert_as_clean(folder)


@pytest.mark.parametrize(
    ("file", "old", "new", "stages"),
    [
        (
            "memory.py",
            "FRAGMENTATION = 0.05",
            "FRAGMENTATION = 99",
            {"metrics"},
        ),
        (
            "study/presets/stacks.yaml",
            "dropout: false",
            "dropout: true",
            {"program", "flows", "simulate", "metrics"},
        ),
    ],
)
def test_code_and_presets_rerun_what_depends_on_them(
    folder, tmp_path, file, old, new, stages
):
    copy = shutil.copytree(
        Path(steptime.__file__).parent, tmp_path / "src" / "steptime"
    )
    (copy / file).write_text((copy / file).read_text().replace(old, new, 1))
    script = (
        "from test_cache import *; print(json.dumps(run_jobs())); "
        "assert_as_clean(Path())"
    )
    paths = os.pathsep.join(map(str, [copy.parent, Path(__file__).parent]))
    before = dump()
    printed = subprocess.check_output(
        [sys.executable, "-c", script],
        env=os.environ | {"PYTHONPATH": paths},
        text=True,
    )
    assert (
        set(json.loads(next(x for x in printed.splitlines() if x[0] == "{"))) == stages
    )
    assert dump() != before


def flip_a_byte(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


@pytest.mark.parametrize(
    ("stage", "harm"),
    [
        ("topology", lambda path: shutil.rmtree(path.parent)),
        ("simulate", lambda path: os.truncate(path, 10)),
        ("flows", Path.unlink),
        ("metrics", flip_a_byte),
    ],
)
def test_a_harmed_entry_is_rebuilt(folder, stage, harm):
    before = dump()
    harm(min(Path("results/store", stage).glob("*/*.parquet")))
    assert run_jobs() == {stage: 1}
    assert dump() == before


def test_a_large_grid_keeps_no_spans_and_gives_the_same_results(folder, monkeypatch):
    before = dump()
    shutil.rmtree("results")
    monkeypatch.setattr("steptime.pipeline.study_plans.MOST_STORED_RUNS", 1)
    monkeypatch.setattr("steptime.pipeline.aggregation.DETAILED", 0)
    monkeypatch.setattr("steptime.pipeline.aggregation.FEATURED", 0)
    assert "simulate" not in run_jobs()
    assert [x for x in dump() if '"ranks"' in x] == [
        x for x in before if '"ranks"' in x
    ]


def test_a_file_that_changes_during_a_run_poisons_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (table := tmp_path / "ranks.csv").write_text("rank,gpu\n0,0\n1,1\n")
    write(
        tmp_path / "grid.yaml",
        training(16, placement={"table": table.name}) | {"gpus": 2},
    )
    manifest = next(
        m
        for m in plan_jobs(Configuration([Path("grid.yaml")], [])).manifests
        if "groups" in m
    )
    table.write_text("rank,gpu\n0,0\n1,9\n")
    filling.fill_shard(manifest.replace(".done", ".json"), manifest, "1")
    assert "changed during the run" in Path(manifest).read_text() and not entries()


def test_a_full_disk_leaves_the_last_results(folder, monkeypatch):
    before = dump()
    write(folder / "grid.yaml", merged(STUDY, {"training": {"seq_len": 512}}))

    def copy_half(source, target):
        Path(target).write_bytes(Path(source).read_bytes()[:999])
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(ValueError, match="No space"):
        patch.setattr(shutil, "copyfile", copy_half)
        run_jobs()
    assert dump() == before
    assert run_jobs() == {} and dump() != before


def test_cleaning_removes_only_what_no_study_uses(folder):
    write(folder / "grid.yaml", merged(STUDY, {"simulation": {"queue": "lifo"}}))
    run_jobs()
    unused = {
        row["stage"]: row["unused_entries"] for row in json_lines("store", "--clean")
    }
    assert {k: n for k, n in unused.items() if n} == {
        "simulate": 4,
        "metrics": 4,
        "details": 4,
        "all": 12,
    }
    assert run_jobs() == {} and json_lines("store")[-1]["unused_bytes"] == 0
    (folder / "grid.yaml").unlink()
    command("store", "--clean")
    assert not entries() and command("store", folder).exit_code == 2


def test_cleaning_spares_the_last_results_after_a_dry_run_and_a_move(folder):
    plan_jobs(Configuration([Path("grid.yaml")], ["cluster.gpus=32"]))
    os.chdir(folder.rename(folder.with_name("moved")))
    assert json_lines("store")[-1]["unused_entries"] == 0


def test_publishing_keeps_a_users_files_and_notices_a_cut_one(folder):
    (made := Path("made/figures")).mkdir(parents=True)
    for name in ("old.svg", "new.svg"):
        (made / name).write_text("<svg/>")
        publish(made, "grid")
        Path("results/grid/figures/mine.svg").touch()
        (made / name).rename(made.with_name("report.html"))
    assert {path.name for path in Path("results/grid/figures").iterdir()} == {
        "new.svg",
        "mine.svg",
    }
    publish(made.with_name("report.html"), "grid")
    publish(made.rename(made.with_name("timelines")), "grid")
    assert is_published("grid")
    Path("results/grid/report.html").write_text("")
    assert not is_published("grid")


def test_a_scenario_that_kills_its_process_fails_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    study = training(2) | {"sweep": {"training.seq_len": [512, 1024, 2048]}}
    write(tmp_path / "grid.yaml", study)
    (tmp_path / "sitecustomize.py").write_text(
        "import os\nfrom steptime.workload.transformer import TransformerStep as T\n"
        "old = T.program\n"
        "T.program = lambda s: os.kill(os.getpid(), 9) if s.ops.tokens == 1024 else old(s)"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    manifest = next(
        m
        for m in plan_jobs(Configuration([Path("grid.yaml")], [])).manifests
        if "program" in m
    )
    filling.fill_shard(manifest.replace(".done", ".json"), manifest, "3")
    assert list(json.loads(Path(manifest).read_text()).values()) == [filling.KILLED]
    assert len(entries()) == 2


def test_a_failed_scenario_ends_the_run_with_its_name_and_spares_the_rest(tmp_path):
    huge = {"name": "huge", "cluster.gpus": 512, "simulation.fidelity": "flow"}
    huge |= {"workload.repeats": 10**6}
    study = {"cluster": {"gpu": "H100", "gpus": 8}, "cases": [{"name": "fine"}, huge]}
    start(tmp_path, study | {"workload": {"collective": "all_reduce", "size": "1 GiB"}})
    dry = subprocess.run([*RUN, "-n"], cwd=tmp_path, capture_output=True, text=True)
    assert "2 scenarios: 2 to compute, 0 reused" in dry.stderr
    result = subprocess.run(RUN, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode and "'huge' failed" in result.stderr.splitlines()[-1]
    with closing(sqlite3.connect(tmp_path / DATABASE)) as database:
        assert database.execute("SELECT status FROM scenarios").fetchall() == [
            ("ok",),
            ("failed",),
        ]
    assert (tmp_path / "results/grid/report.html").is_file()
    dry = subprocess.run([*RUN, "-n"], cwd=tmp_path, capture_output=True, text=True)
    assert "1 to compute, 1 reused" in dry.stderr


def test_a_run_killed_at_any_moment_resumes_and_two_runs_share_a_store(
    folder, tmp_path
):
    last_good = dump()
    changed = merged(STUDY, {"training": {"seq_len": 512}})
    write(folder / "grid.yaml", changed)
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    seen = []
    for lines in random.Random(0).sample(range(1, 4), 3):
        # It is killed once so many more jobs have started.
        process = subprocess.Popen(
            RUN, start_new_session=True, stderr=subprocess.PIPE, text=True
        )
        for line in process.stderr:
            if not (lines := lines - line.startswith("localrule")):
                break
        time.sleep(random.Random(len(seen)).uniform(0, 1))
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()
        seen.append(dump())

    other = start(tmp_path / "other", changed)
    shared = ["--config", f"store={folder / 'results/store'}"]
    runs = [
        subprocess.Popen(RUN, **quiet),
        subprocess.Popen(RUN, **quiet),
        subprocess.Popen([*RUN, *shared], cwd=other, **quiet),
    ]
    assert [each.wait() for each in runs] == [0, 0, 0]
    assert dump(other / DATABASE) == dump() != last_good
    assert all(each in (last_good, dump()) for each in seen)
    assert_as_clean(folder)
