"""Small studies, and ways to run them."""

import json
from pathlib import Path

import polars as pl
from typer.testing import CliRunner

from steptime.cli.main import app
from steptime.pipeline.local import run_study, run_variants
from steptime.settings.dotted import laid_over

TINY_MODEL = {"layers": 8, "hidden": 1024, "heads": 8, "vocab": 8192}
# NCCL with no overhead at all, so that closed forms hold exactly.
IDEAL = {
    "cluster": {
        "gpu": {
            "preset": "H100",
            "collective_latency": 0,
            "ll_latency": 0,
            "ll128_latency": 0,
            "simple_latency": 0,
            "nvls_latency": 0,
            "fence_latency": 0,
            "nvlink_efficiency": 1,
            "nvls_efficiency": 1,
            "direct_efficiency": 1,
            "channel_bandwidth": "1e9 PB/s",
            "copy_bandwidth": "1e9 PB/s",
        },
        "network": {"preset": "rdma", "efficiency": 1, "latency": 0},
        "nvlink_latency": 0,
        "fabric": {"link_latency": 0},
    },
    "collectives": {"protocol": "simple"},
}
NIC, NVLINK = 50e9, 450e9


def merged(study, more):
    """As `extends` does it, but the keys of a model or a workload merge too."""
    both = {
        key: study[key] | more[key]
        for key in ("model", "workload")
        if isinstance(study.get(key), dict) and isinstance(more.get(key), dict)
    }
    return laid_over(study, more | both)


def collective(name, size, gpus, /, **more):
    study = {
        "cluster": {"gpu": "H100", "gpus": gpus},
        "workload": {"collective": name, "size": f"{size} B"},
    }
    return merged(study, more)


def ideal(name, size, gpus, /, **more):
    return merged(merged(collective(name, size, gpus), IDEAL), more)


def training(gpus, **more):
    study = {
        "cluster": {"gpu": "H100", "gpus": gpus},
        "model": TINY_MODEL,
        "training": {"seq_len": 1024, "micro_batches": 4},
    }
    return merged(study, more)


def run(study, folder=Path()):
    return next(run_study(study, folder))


def summary(study, folder=Path()):
    return next(run_variants(study, [{}], folder, "metrics"))["summary"].row(
        0, named=True
    )


def step_s(study, folder=Path()):
    return summary(study, folder)["step_time_s"]


def carried(tables, **where):
    links = tables["link_metrics"]
    return (links.filter(**where) if where else links)["carried_bytes"].sum()


def sent_by_each_gpu(tables):
    links = tables["link_metrics"].filter(pl.col("source").str.starts_with("gpu"))
    return (
        links.group_by("source").agg(pl.sum("carried_bytes"))["carried_bytes"].to_list()
    )


def write(path, study):
    path.write_text(json.dumps(study))
    return path


def command(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def json_lines(*arguments):
    result = command(*arguments, "--json")
    assert result.exit_code == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def simai_row(
    name="layer",
    forward=(0, "NONE", 0),
    inputs=(0, "NONE", 0),
    weights=(0, "NONE", 0),
    update=0,
):
    return " ".join(map(str, [name, -1, *forward, *inputs, *weights, update]))


def simai_study(folder, header, rows, gpus, **more):
    (folder / "workload.txt").write_text("\n".join([header, str(len(rows)), *rows]))
    study = {
        "cluster": {"gpu": "H100", "gpus": gpus},
        "workload": {"simai": str(folder / "workload.txt")},
    }
    return merged(study, more)
