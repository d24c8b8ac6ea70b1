"""Timings beside other simulators."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from cases import Study, hosts
from timing import in_this_process

from steptime.pipeline.local import run_scenario
from steptime.pipeline.planning import plan_scenarios
from steptime.settings.dotted import with_values
from steptime.simulation.flow_log import log_flows
from steptime.simulation.transport import SimaiTransport
from steptime.study.reader import expand_study

Rows = Iterator[dict[str, Any]]
SYSTEM_PYTHON = "/usr/bin/python3"
ONE_SPINE = {"cluster.fabric.spines": 1}


def against_simgrid() -> Rows:
    for name, study in {
        "ring, 512 hosts": with_values(hosts(512, "all_reduce"), ONE_SPINE),
        **{
            f"symmetric all-to-all, {count} hosts": with_values(
                hosts(count, "all_to_all"), ONE_SPINE
            )
            for count in (128, 256)
        },
        "hashed all-to-all, 128 hosts": hosts(128, "all_to_all", "ecmp"),
    }.items():
        job, ends_s = _as_simgrid_job(study)
        command = [SYSTEM_PYTHON, Path(__file__).with_name("simgrid_peer.py")]
        peer = json.loads(
            subprocess.check_output(command, input=json.dumps(job), text=True)
        )
        own_s, stages_s, _ = in_this_process(study)
        yield {
            "work": name,
            "flows": len(ends_s),
            "cpu_s": own_s,
            "simgrid_s": peer["cpu_s"],
            "ratio": peer["cpu_s"] / own_s,
            "engine_ratio": peer["cpu_s"] / stages_s["engine"],
            "worst_gap_%": 100 * np.abs(ends_s / peer["ends_s"] - 1).max(),
        }


def _as_simgrid_job(study: Study) -> tuple[dict[str, Any], Any]:
    (scenario,) = plan_scenarios("study", expand_study("study", study, Path(), {}))
    tables = run_scenario(scenario, "flows")
    flows = log_flows(scenario.settings["simulate"], tables).sort("step", "flow")
    names = tables["nodes"]["name"]
    links = tables["links"].select("source", "destination", "bandwidth_bytes_per_s")
    steps = flows.select(
        "step", pl.col("route").str.split(" > "), pl.col("size_bytes").cast(pl.Int64)
    )
    job = {
        "hosts": flows["source"].unique().to_list(),
        "links": {
            f"{names[one]} {names[other]}": rate * SimaiTransport.network_efficiency
            for one, other, rate in links.iter_rows()
        },
        "steps": [
            step.rows() for step in steps.partition_by("step", include_key=False)
        ],
    }
    return job, flows["end_s"].to_numpy()


def against_packets(folder: Path) -> Rows:
    runs = pl.read_csv(folder / "packet_runs.csv").filter(pl.col("cpu_s") > 20)
    for run in runs.iter_rows(named=True):
        row = {"work": run["case_id"], "simai_s": run["cpu_s"]}
        for fidelity in ("fluid", "flow"):
            cluster = {"simai_topology": run["topology_file"], "routing": "ecmp"}
            own_s = _simai_s(folder, run, cluster, fidelity)
            row |= {f"{fidelity}_s": own_s, f"{fidelity}_ratio": run["cpu_s"] / own_s}
        yield row


def against_analytical(folder: Path) -> Rows:
    runs = pl.read_csv(folder / "analytical_runs.csv").filter(pl.col("gpus") >= 1024)
    for run in runs.unique("workload_file", maintain_order=True).iter_rows(named=True):
        own_s = _simai_s(
            folder, run, {"gpu": "H100", "gpus": run["gpus"]}, "analytical"
        )
        peer_s = run["cpu_s_O2"]
        yield {
            "work": run["case_id"],
            "cpu_s": own_s,
            "simai_s": peer_s,
            "ratio": peer_s / own_s,
        }


def _simai_s(folder: Path, run: dict[str, Any], cluster: Study, fidelity: str) -> float:
    study = {
        "cluster": cluster,
        "workload": {"simai": run["workload_file"]},
        "collectives": {"tuning": "simai"},
        "simulation": {"fidelity": fidelity},
    }
    return in_this_process(study, folder).cpu_s
