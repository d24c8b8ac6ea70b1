"""Every reader, on a sample as people save it, and on seeded corruptions of it."""

import gzip
import itertools
import json
import os
import random
import re
from functools import partial

import pytest
from studies import simai_row, training, write
from test_calibration import LOG
from test_models import SMALL
from test_sharding_onnx import MLP, WEIGHTS, save
from trace_files import Kineto, notes, write_chakra

from steptime.analysis.measured import analyze
from steptime.calibration.nccl_logs import read_nccl_log
from steptime.errors import InputError
from steptime.pipeline.local import run_lines
from steptime.pipeline.planning import plan_scenarios
from steptime.study.reader import read_study
from steptime.study.reporting import MeasuredRun

ROUNDS = int(os.environ.get("EXAMPLES", 40))
NASTY = [
    "",
    "-1",
    "0",
    "3",
    "1.5",
    "1e999",
    "nan",
    "9" * 30,
    "é",
    "\0",
    "[",
    "{}",
    '"',
    "[]",
    "null",
    "true",
]
PAIR = {"gpu": "H100", "gpus": 2}
SUM = {"collective": "all_reduce", "size": "1 MiB"}
STUDY = """\
cluster: {gpu: H100, gpus: 4, nic_bandwidth: 400 Gb/s, gpus_per_node: 2}
model: {layers: 2, hidden: 64, heads: 2, experts: 2}
training: {seq_len: 64, global_batch: 4}
faults: [{kind: slow_nic, rank: 1, factor: 2}]
budget: {tokens: 1e6}
sweep:
  parallel.tp, parallel.ep: [[1, 2]]
  parallel.pp: {from: 1, to: 2, times: 2}
exclude: [{parallel.pp: 1}]
"""
WORKLOAD = "\n".join(
    [
        "HYBRID_TRANSFORMER_FWD_IN_BCKWD model_parallel_NPU_group: 2 ep: 1 pp: 2 vpp: 1 "
        "ga: 2 all_gpus: 4 checkpoints: 1 0 checkpoint_initiates: 1 1 pp_comm: 64",
        "2",
        *[simai_row(forward=(900, "ALLREDUCE", 4096), inputs=(700, "ALLGATHER", 64))]
        * 2,
    ]
)
TOPOLOGY = "3 1 0 1 2 H100\n2\n0 2 400Gbps 0.0005ms 0\n1 2 400Gbps 500ns 0\n"
LINKS = (
    "source,destination,bandwidth,latency\ngpu0,s,100 Gb/s,1 us\ngpu1,s,1e2 Gb/s,0\n"
)


def lines(path):
    scenarios = plan_scenarios(str(path), read_study(path, {}).scenarios)
    return [line for _, line, _ in run_lines(scenarios)]


def within(study_of):
    return lambda path: lines(write(path.with_name("s.yaml"), study_of(path.name)))


def measured(path):
    return analyze(MeasuredRun(profile=path), {})["steps"].rows()


def kineto():
    trace = Kineto(0, 2).step(1, 0, 90).kernel("gemm", 1, 5, 30)
    trace.call(10, 20, 60, notes("allreduce", 256, [0, 1]))
    return json.dumps(
        {"distributedInfo": trace.info, "traceEvents": trace.events}, indent=0
    )


TEXTS = {
    "study.yaml": (STUDY, lambda path: [line["step_time_s"] for line in lines(path)]),
    "cases.csv": (
        "name,parallel.tp,cluster.nic_bandwidth\na,2,400 Gb/s\nb,,1e2 Gbps\n",
        within(lambda name: training(2, cases=name)),
    ),
    "ranks.csv": (
        "rank,gpu\n0,1\n1,0\n",
        within(
            lambda name: {
                "cluster": PAIR,
                "workload": SUM,
                "placement": {"table": name},
            }
        ),
    ),
    "links.csv": (
        LINKS,
        within(
            lambda name: {"cluster": {"gpu": "H100", "links": name}, "workload": SUM}
        ),
    ),
    "config.json": (
        json.dumps(
            SMALL
            | {
                "model_type": "mixtral",
                "num_local_experts": 2,
                "num_experts_per_tok": 1,
            },
            indent=0,
        ),
        within(lambda name: training(2, model=name)),
    ),
    "workload.txt": (
        WORKLOAD,
        within(
            lambda name: {"cluster": PAIR | {"gpus": 4}, "workload": {"simai": name}}
        ),
    ),
    "topology": (
        TOPOLOGY,
        within(lambda name: {"cluster": {"simai_topology": name}, "workload": SUM}),
    ),
    "nccl.log": (
        LOG,
        lambda path: [(name, s.rows) for name, s in read_nccl_log(path, None)],
    ),
    "trace.json": (kineto(), measured),
    "replayed.json": (
        kineto(),
        within(lambda name: {"cluster": PAIR, "workload": {"profile": name}}),
    ),
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_file_reads_the_same_however_it_was_saved(name, tmp_path):
    text, read = TEXTS[name]
    (tmp_path / name).write_text(text)
    folder = tmp_path / "mes données"
    folder.mkdir()
    saved = ("\ufeff" + text.replace("\n", "\r\n\r\n")).encode()
    (folder / name).write_bytes(saved)
    (folder / f"{name}.gz").write_bytes(gzip.compress(saved))
    assert read(folder / name) == read(folder / f"{name}.gz") == read(tmp_path / name)


@pytest.mark.parametrize(
    ("name", "separator", "other"),
    [
        *itertools.product(["cases.csv", "ranks.csv", "links.csv"], ",", ";\t"),
        *itertools.product(["workload.txt", "topology", "nccl.log"], " ", "\t"),
        *itertools.product(["config.json", "trace.json"], [": "], [":\t"]),
        ("study.yaml", "\n  ", "\n\t"),
    ],
)
def test_a_file_may_have_other_separators(name, separator, other, tmp_path):
    text, read = TEXTS[name]
    (tmp_path / "other").mkdir()
    (tmp_path / name).write_text(text)
    changed = text.replace(separator, other)
    (tmp_path / "other" / name).write_text(changed)
    assert changed != text and read(tmp_path / "other" / name) == read(tmp_path / name)


def corrupted_text(text, pick):
    parts = re.split(r"([\w.]+)", text)
    at = pick.randrange(len(parts))
    how = pick.choice(["value"] * 4 + ["cut", "drop", "repeat"])
    if how == "value":
        parts[at | 1 if at + 1 < len(parts) else 1] = pick.choice(NASTY)
        return "".join(parts).encode()
    if how == "cut":
        return "".join(parts[:at]).encode()
    rows = text.splitlines(keepends=True)
    at = pick.randrange(len(rows))
    return "".join(
        rows[:at] + rows[at : at + 1] * 2 * (how == "repeat") + rows[at + 1 :]
    ).encode()


def corrupted_bytes(content, pick):
    at = pick.randrange(len(content))
    rest = pick.choice([b"", content[at:], content[at + 1 :], content[at + 1 :]])
    return content[:at] + bytes([pick.randrange(128)]) + rest


def count_refusals(path, read, corrupt):
    """Anything but a refusal in words, such as a traceback, fails the test."""
    refused = 0
    for seed in range(ROUNDS):
        own = path.parent / str(seed) / path.name
        own.parent.mkdir()
        own.write_bytes(corrupt(random.Random(seed)))
        try:
            assert read(own)
        except InputError:
            refused += 1
        except Exception as error:
            error.add_note(repr(own.read_bytes()))
            raise
    return refused


@pytest.mark.parametrize("name", TEXTS)
def test_a_corrupt_text_is_read_or_refused(name, tmp_path):
    text, read = TEXTS[name]
    assert count_refusals(tmp_path / name, read, partial(corrupted_text, text))


def test_a_corrupt_chakra_trace_is_read_or_refused(tmp_path):
    nodes = [
        {"id": 1, "type": 4, "duration_micros": 9},
        {"id": 2, "type": 7, "data_deps": [1], "comm_type": 0, "comm_size": 64},
    ]
    path = write_chakra(tmp_path / "t", 0, nodes)
    read = within(lambda _: {"cluster": PAIR, "gpus": 2, "workload": {"chakra": "t"}})
    assert read(path)
    assert count_refusals(path, read, partial(corrupted_bytes, path.read_bytes()))


def test_a_corrupt_onnx_file_is_read_or_refused(tmp_path):
    path = save(tmp_path, MLP, [64, 1024], WEIGHTS)
    read = within(lambda name: {"cluster": PAIR, "workload": {"onnx": name}})
    assert read(path)
    assert count_refusals(path, read, partial(corrupted_bytes, path.read_bytes()))


def test_an_onnx_file_may_be_gzipped(tmp_path):
    onnx = save(tmp_path, MLP, [64, 1024], WEIGHTS)
    onnx.with_suffix(".onnx.gz").write_bytes(gzip.compress(onnx.read_bytes()))
    read = within(lambda name: {"cluster": PAIR, "workload": {"onnx": name}})
    assert read(onnx.with_suffix(".onnx.gz")) == read(onnx)
