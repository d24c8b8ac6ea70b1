"""Time steptime, and its peers: `python benchmarks/run.py [PART…] [OPTION…]`."""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import altair as alt
import cases
import grids
import peers
import polars as pl
import report
import searches
import sharding
import traces
from peers import Rows
from timing import in_new_process

from steptime.locations import PROJECT
from steptime.output.charts import as_svg
from steptime.pipeline.local import run_study
from steptime.settings.dotted import with_values

SCENARIOS_COMPARED = 60
NEEDS = {"packets": "simai", "analytical": "simai", "traces": "traces"}


def steps() -> Rows:
    for name, study in cases.STEPS.items():
        cpu_s, stages_s, peak_bytes = in_new_process(study)
        yield {"work": name, "cpu_s": cpu_s, "GiB": peak_bytes / 2**30} | stages_s


def scaling() -> Rows:
    """It also draws the manual's plot."""
    rows = [
        {
            "fabric": name,
            "gpus": gpus,
            "cpu_s": in_new_process(cases.llama_405b(gpus, **changes)).cpu_s,
        }
        for name, changes, sizes in [
            ("adaptive", {}, [128, 512, 2048, 8192, 13056, 32768, 131072]),
            (
                "ECMP, 3:1",
                {"cluster": cases.CONGESTED["cluster"]},
                [128, 512, 2048, 8192],
            ),
        ]
        for gpus in sizes
    ]
    chart = (
        alt.Chart(alt.Data(values=rows), width=480, height=260)
        .mark_line(point=True)
        .encode(
            alt.X("gpus:Q").scale(type="log", base=2, nice=False).title("GPUs"),
            alt.Y("cpu_s:Q")
            .scale(type="log")
            .axis(values=[0.1, 1, 10, 100], format="~g")
            .title("CPU seconds"),
            alt.Color("fabric:N").title("Routing"),
        )
    )
    (PROJECT / "docs" / "scaling.svg").write_text(as_svg(chart))
    yield from rows


def commands() -> Rows:
    """As whole processes, by the clock, in an empty folder."""
    small, large = (
        cases.STEPS["Llama 3 8B, 8 GPUs"],
        cases.llama_405b(**cases.CONGESTED),
    )
    for name, arguments, study in [
        ("--help", ["--help"], {}),
        ("simulate, 8 GPUs", ["simulate", "study.yaml"], small),
        ("run, 8 GPUs", ["run", "study.yaml"], small),
        ("run, 16,384 GPUs", ["run", "study.yaml"], cases.llama_405b()),
        ("run, 16,384 GPUs with ECMP", ["run", "study.yaml"], large),
    ]:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "study.yaml").write_text(json.dumps(study))
            start_s = time.monotonic()
            command = [sys.executable, "-m", "steptime", *arguments]
            subprocess.run(command, cwd=folder, check=True, capture_output=True)
            wall_s = time.monotonic() - start_s
            stored = sum(
                path.stat().st_size for path in Path(folder).glob("results/**/*")
            )
        yield {"command": name, "wall_s": wall_s, "stored_MB": stored / 1e6}


def fidelity() -> Rows:
    """How far `fluid` is from `flow`, as it is and with tensor groups in lockstep."""
    ways = {"flow": {"fidelity": "flow"}, "fluid": {}, "lockstep": {"lockstep": True}}
    times_s = pl.DataFrame(
        {
            name: next(run_study(with_values(study, {"simulation": way})))["summary"][
                "step_time_s"
            ].item()
            for name, way in ways.items()
        }
        for study in map(cases.random_step, range(SCENARIOS_COMPARED))
    )
    for name in ("fluid", "lockstep"):
        gap = (times_s[name] / times_s["flow"] - 1).abs() * 100
        yield {
            "way": name,
            "median_gap_%": gap.median(),
            "worst_gap_%": gap.max(),
            "its_seed": gap.arg_max(),
        }


def main() -> None:
    parts = {
        # These two report peak memory. A child's starts at its parent's, so they go
        # while this process is small.
        "steps": steps,
        "grid": grids.large_grid,
        "scaling": scaling,
        "commands": commands,
        "fidelity": fidelity,
        "simgrid": peers.against_simgrid,
        "packets": lambda: peers.against_packets(options.simai),
        "analytical": lambda: peers.against_analytical(options.simai),
        "traces": lambda: traces.against_hta(options.traces),
        "searches": searches.plan_searches,
        "sharding": sharding.sharding_searches,
        "report": report.reports,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "parts", nargs="*", help=f"of {', '.join(parts)}; by default all"
    )
    parser.add_argument(
        "--simai", type=Path, help="SimAI's recorded runs, and their files"
    )
    parser.add_argument("--traces", type=Path, help="folders of PyTorch traces")
    options = parser.parse_args()
    pl.Config(
        tbl_rows=-1,
        tbl_cols=-1,
        tbl_width_chars=200,
        fmt_str_lengths=80,
        float_precision=3,
        tbl_formatting="ASCII_MARKDOWN",
        tbl_hide_dataframe_shape=True,
        tbl_hide_column_data_types=True,
    )
    for name in options.parts or parts:
        if name in NEEDS and not getattr(options, NEEDS[name]):
            print(f"{name}: skipped, as it needs --{NEEDS[name]}")
        else:
            print(f"{name}\n{pl.DataFrame(parts[name]())}\n", flush=True)


if __name__ == "__main__":
    main()
