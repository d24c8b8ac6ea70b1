"""Reading nccl-tests logs, fitting a cluster to them, and the presets' error."""

import polars as pl
import pytest
from studies import collective, command, json_lines, run, step_s, training, write

from steptime.calibration import training as published
from steptime.calibration.nccl_logs import read_nccl_log
from steptime.calibration.steps import simulate_study
from steptime.errors import InputError
from steptime.settings.dotted import with_values
from steptime.vocabulary import bus_factor

SIZES = [2**power for power in range(10, 34)]
SLOW = {
    "gpu": {"preset": "H100", "collective_latency": "20 us"},
    "network": {"preset": "rdma", "efficiency": 0.8, "latency": "15 us"},
    "nic_bandwidth": "200 Gb/s",
}


def log_of(name, times_us, hosts, banner=True, columns="float sum -1"):
    lines = [
        f"# Collective test starting: {name.replace('to_all', 'toall')}_perf"
    ] * banner
    lines += [
        "# nThread 1 nGpus 1 minBytes 8 maxBytes 1 step: 2(factor)",
        "# Using devices",
    ]
    lines += [
        f"#  Rank {rank} Group  0 Pid 77 on {host} device 0 [0x07] NVIDIA H100 80GB HBM3"
        for rank, host in enumerate(hosts)
    ]
    for size, time_us in times_us.items():
        speed = size / time_us / 1e3
        timing = (
            f"{time_us:.2f} {speed:.2f} {speed * bus_factor(name, len(hosts)):.2f} 0"
        )
        lines.append(f"  {size} {size // 4} {columns} {timing} {timing}")
    return "\n".join(lines) + "\n"


TIMES_US = {1024: 20.5, 2**30: 5000.25}
LOG = log_of("all_reduce", TIMES_US, ["node-a", "node-a", "node-b", "node-b"])
CHATTER = "node-b:12:34 [0] NCCL INFO comm 0x55 rank 3 - Init COMPLETE\n"


def labelled(label, text):
    return "".join(label + line for line in text.splitlines(keepends=True))


@pytest.mark.parametrize(
    "text",
    [
        LOG,
        LOG.replace(" sum -1", " sum").replace("Group  0 ", "").partition("\n")[2],
        labelled("[1,0]<stdout>:", LOG).replace("\n", "\r\n"),
        labelled(" 0: ", LOG.replace("sum -1", "sum -1" + CHATTER + CHATTER)),
        CHATTER + LOG.replace("sum", "sum" + CHATTER),
        LOG + "  0 0 float sum -1 9.10 0.00 0.00 0 9.00 0.00 0.00 0\n",
    ],
)
def test_every_layout_gives_the_same_sweep(text, tmp_path):
    (tmp_path / "run.log").write_text(text)
    [(name, sweep)] = read_nccl_log(tmp_path / "run.log", None)
    assert (name, len(sweep.hosts)) == ("all_reduce", 4)
    assert {row.size_bytes: row.time_us for row in sweep.rows} == TIMES_US


def test_a_log_that_could_be_of_two_collectives_must_be_named(tmp_path):
    text = log_of("all_gather", TIMES_US, ["a"] * 4, banner=False, columns="float")
    for name in ("run.log", "allgather.log"):
        (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match="--collective all_gather or all_to_all"):
        read_nccl_log(tmp_path / "run.log", None)
    assert read_nccl_log(tmp_path / "run.log", "alltoall")[0][0] == "all_to_all"
    assert read_nccl_log(tmp_path / "allgather.log", None)[0][0] == "all_gather"
    with pytest.raises(InputError, match="not those of all_reduce"):
        read_nccl_log(tmp_path / "run.log", "all_reduce")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (LOG[:-40], "line 9: this row is cut short"),
        ("hello", "not a log"),
        (LOG[:300], "no timed size"),
    ],
)
def test_a_broken_log_is_refused(text, message, tmp_path):
    (tmp_path / "run.log").write_text(text)
    result = command("calibrate", tmp_path / "run.log", "-o", tmp_path / "out.yaml")
    assert result.exit_code == 2 and message in result.stderr
    assert not (tmp_path / "out.yaml").exists()


def test_calibration_recovers_a_cluster_and_a_study_can_name_it(tmp_path):
    study = collective(
        "all_reduce", 0, 32, cluster=SLOW, workload={"size": [f"{s} B" for s in SIZES]}
    )
    times_s = run(study)["collective_metrics"]["time_s"]
    hosts = [f"node{rank // 8}" for rank in range(32)]
    (tmp_path / "run.log").write_text(
        log_of("all_reduce", dict(zip(SIZES, times_s * 1e6, strict=True)), hosts)
    )

    [line] = json_lines("calibrate", tmp_path / "run.log", "-o", tmp_path / "ours.yaml")
    assert line["before"] > 0.15 and line["after"] < 0.01 and line["left_out"] < 0.02
    unseen = collective("all_gather", 2**30, 64, cluster=SLOW)
    calibrated = unseen | {"cluster": {"preset": "ours.yaml", "gpus": 64}}
    assert step_s(calibrated, tmp_path) == pytest.approx(step_s(unseen), rel=0.02)


def test_calibration_overwrites_only_its_own_files(tmp_path):
    (tmp_path / "run.log").write_text(LOG)
    (tmp_path / "study.yaml").write_text("mine")
    assert (
        command(
            "calibrate", tmp_path / "run.log", "-o", tmp_path / "study.yaml"
        ).exit_code
        == 2
    )
    assert (tmp_path / "study.yaml").read_text() == "mine"


def test_the_presets_match_published_sweeps():
    overall = json_lines("validate", "collectives")[0]
    assert overall["points"] > 2000
    assert overall["from_128_mib"] <= 0.05 and overall["below_128_mib"] <= 0.12


def test_measured_steps_predict_a_plan_that_was_not_measured(tmp_path):
    base = training(16, training={"seq_len": 4096}) | {"model": "llama3-8b"}
    truth = {
        "cluster.gpu.matmul_efficiency": 0.5,
        "cluster.gpu.attention_efficiency": 0.6,
    }

    def true_s(changes):
        return step_s(with_values(base, truth | changes))

    plans = [
        {"parallel.tp": 2},
        {"parallel.pp": 4},
        {"training.seq_len": 32768},
        {"parallel.tp": 4},
    ]
    cases = [
        {"name": f"run {at}", "measured_step_time": f"{true_s(plan)} s", **plan}
        for at, plan in enumerate(plans)
    ]
    study, preset = (
        write(tmp_path / "runs.yaml", base | {"cases": cases}),
        tmp_path / "ours.yaml",
    )
    assert all(line["error"] < -0.05 for line in json_lines("simulate", study))
    assert json_lines("calibrate", study, "-o", preset)[-1]["after"] < 0.02

    other = {"parallel.tp": 2, "parallel.pp": 2, "training.seq_len": 16384}
    fitted = with_values(base, other) | {"cluster": {"preset": str(preset), "gpus": 16}}
    assert step_s(fitted) == pytest.approx(true_s(other), rel=0.03)


def test_whole_layers_follow_from_single_kernels():
    *_, forward, both = json_lines("validate", "kernels")
    assert max(forward["error"], both["error"]) < 0.04


def test_a_sample_of_the_published_runs_is_predicted():
    runs = published.read_runs().filter(pl.col("gpus") <= 64, core=1).gather_every(12)
    simulated = [simulate_study(published.study_of(run), {}) for run in runs.to_dicts()]
    runs = published.with_predictions(runs, simulated)
    assert published.by_source(runs)["error"][-1] < 0.07
    assert published.memory(runs, runs)["allocated_error"].item() < 0.02


@pytest.mark.parametrize(
    ("slowness", "warning"),
    [
        (lambda at: 1, ""),
        (lambda at: 1 + at % 3, "The fit is poor: all_reduce on 16 GPUs is still"),
        (lambda at: 4, "The fit is suspect: cluster.network.efficiency fell"),
    ],
)
def test_a_fit_that_cannot_be_trusted_says_so(slowness, warning, tmp_path):
    sizes = [2**power for power in range(24, 32)]
    study = collective(
        "all_reduce", 0, 16, workload={"size": [f"{s} B" for s in sizes]}
    )
    study["cluster"]["gpus_per_node"] = 1
    times_s = run(study)["collective_metrics"]["time_s"]
    times_us = {s: 1e6 * times_s[at] * slowness(at) for at, s in enumerate(sizes)}
    (tmp_path / "run.log").write_text(
        log_of("all_reduce", times_us, [*"abcdefghijklmnop"])
    )
    nics, preset = "cluster.nic_bandwidth=400 Gb/s", tmp_path / "ours.yaml"
    result = command("calibrate", tmp_path / "run.log", "-o", preset, "--set", nics)
    assert result.exit_code == 0 and ("warning" in result.stderr) == bool(warning)
    assert warning in result.stderr and warning in preset.read_text()
