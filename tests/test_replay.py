"""Chakra traces and PyTorch profiles as workloads."""

import gzip
import json

import polars as pl
import pytest
from pytest import approx
from studies import IDEAL, NVLINK, TINY_MODEL, merged, run
from trace_files import Kineto, notes, write_chakra

from steptime.errors import InputError
from steptime.pipeline.planning import plan_scenarios
from steptime.pipeline.stages import STAGES
from steptime.profiles.chakra import NodeType
from steptime.study.reader import expand_study

US = 1e-6
# A ring of two moves this many 4-byte elements in 100 us.
ELEMENTS = round(100 * US * NVLINK / 4)
RING = {"collectives": {"algorithm": "ring", "protocol": "simple"}}
ALL_REDUCE, ALL_GATHER = 0, 2


def study(gpus, /, more=None, **workload):
    sized = {"cluster": {"gpus": gpus}, "collectives": {"protocol": None}}
    return merged(merged(IDEAL, sized), more or {}) | {"workload": workload}


def step_us(tables):
    return tables["summary"]["step_time_s"].item() / US


def compute(number, duration_us, *after, **more):
    node = {"id": number, "name": f"op{number}", "type": NodeType.COMPUTE}
    return node | {"duration_micros": duration_us, "data_deps": after} | more


def call(number, comm_type, size, *after, **more):
    sized = {"type": NodeType.COLLECTIVE, "comm_type": comm_type, "comm_size": size}
    return compute(number, 999_999, *after) | sized | more


def data_parallel(rank, waits=True):
    """The all-reduce took 400 us, beside 150 us of compute, and the update needed it."""
    trace = Kineto(rank, 2).step(3, 0, 700)
    trace.kernel("first", 5, 10, 110)
    trace.call(20, 110, 510, notes("allreduce", ELEMENTS, [0, 1], "default_pg"))
    trace.kernel("second", 30, 110, 260)
    if waits:
        trace.runtime("cudaStreamWaitEvent", 35, 36)
    trace.kernel("update", 40, 510, 560)
    return trace.runtime("cudaStreamSynchronize", 50, 562)


@pytest.mark.parametrize("waits", [True, False])
@pytest.mark.parametrize(("slowdown", "expected_us"), [(1, 450), (4, 700), (8, 1100)])
def test_collectives_are_simulated_within_the_traces_dependencies(
    tmp_path, waits, slowdown, expected_us
):
    for rank in range(2):
        data_parallel(rank, waits).write(tmp_path)
    slower = {"cluster": {"nvlink_bandwidth": f"{NVLINK / slowdown} B/s"}}
    tables = run(study(2, slower | RING, profile=tmp_path))
    assert step_us(tables) == approx(expected_us, rel=1e-3)
    assert tables["summary"]["compute_s"].item() == approx(300 * US)


def test_work_that_merely_followed_a_collective_does_not_wait_for_it(tmp_path):
    trace = Kineto(0, 2).step(1, 0, 50)
    trace.call(0, 5, 15, notes("allreduce", ELEMENTS, [0, 1], "default_pg"))
    trace.kernel("unrelated", 20, 25, 45).write(tmp_path)
    spans = run(study(2, profile=tmp_path))["spans"]
    assert spans.filter(name="unrelated")["start_s"][0] == approx(25 * US)


def test_host_gaps_late_ranks_and_shared_steps(tmp_path):
    for rank, late in enumerate([0, 300]):
        trace = Kineto(rank, 2)
        for number in range(rank, 3):
            at = 1000 * number + late
            trace.step(number, at, at + 1000).kernel(
                "gemm", at + 600, at + 610, at + 650
            )
        trace.write(tmp_path)
    tables = run(study(8, profile=tmp_path))
    starts = tables["spans"].filter(name="gemm")["start_s"] / US
    assert starts.to_list() == approx([610, 1610, 910, 1910])
    assert (step_us(tables), tables["summary"]["gpus"].item()) == (approx(1150), 2)


def test_a_copy_to_the_host_holds_it_up(tmp_path):
    trace = Kineto().step(1, 0, 200).kernel("gemm", 0, 0, 100)
    trace.kernel("Memcpy DtoH (Device -> Pageable)", 10, 100, 110)
    trace.events[-2] |= {"name": "cudaMemcpyAsync", "dur": 100}
    slow = {"faults": [{"kind": "slow_gpu", "rank": 0, "factor": 2}]}
    assert step_us(run(study(1, slow, profile=trace.write(tmp_path)))) == approx(310)


def test_missing_ranks_copy_a_trace_and_its_groups(tmp_path):
    trace = Kineto(1, 8).step(1, 0, 50)
    trace.call(0, 1, 2, notes("allreduce", 64, [0, 1], "mesh_tp", "1"))
    trace.call(3, 4, 5, notes("allreduce", 64, [1, 3, 5, 7], "mesh_dp", "2"))
    trace.write(tmp_path)
    parties = run(study(16, profile=tmp_path))["parties"]["ranks"].to_list()
    assert parties == [[0, 1], [2, 3], [4, 5], [6, 7], [0, 2, 4, 6], [1, 3, 5, 7]]
    assert len(run(study(16, {"gpus": 16}, profile=tmp_path))["parties"]) == 8 + 4
    with pytest.raises(InputError, match="do not divide 12 ranks"):
        run(study(16, {"gpus": 12}, profile=tmp_path))
    with pytest.raises(InputError, match="of 8 ranks, but the job has 4"):
        run(study(4, profile=tmp_path))


def test_a_pipeline_needs_every_rank(tmp_path):
    link = notes("send", ELEMENTS, [0, 1], Dst_Rank=1)
    Kineto(0, 2).step(1, 0, 60).call(50, 50, 55, link).write(tmp_path)
    with pytest.raises(InputError, match=r"rank-0\.json: has sends or receives"):
        run(study(2, profile=tmp_path))
    link = notes("recv", ELEMENTS, [0, 1], Src_Rank=0)
    Kineto(1, 2).step(1, 0, 60).call(0, 0, 55, link).write(tmp_path)
    tables = run(study(2, profile=tmp_path))
    assert step_us(tables) == approx(150, rel=1e-3)


def test_profiles_that_cannot_be_replayed_say_why(tmp_path):
    Kineto(0, 2).call(0, 1, 2, {}).write(tmp_path)
    with pytest.raises(InputError, match="has no size; profile with record_shapes"):
        run(study(2, profile=tmp_path))
    for rank, name in enumerate(["allreduce", "broadcast"]):
        Kineto(rank, 2).call(0, 1, 2, notes(name, 8, [0, 1])).write(tmp_path)
    with pytest.raises(
        InputError, match=r"call 1 \(all_reduce\).*rank 1 has broadcast"
    ):
        run(study(2, profile=tmp_path))
    with pytest.raises(InputError, match=r"parallel\.tp has no effect on a trace"):
        run(study(2, {"parallel": {"tp": 2}}, profile=tmp_path))
    with pytest.raises(InputError, match=r"workload\.chakra: no file is named like"):
        run(study(2, chakra=tmp_path / "absent"))


def test_a_subgroup_is_matched_apart_and_the_others_wait(tmp_path):
    for rank in range(8):
        first = [call(1, ALL_REDUCE, 4 * ELEMENTS, pg_name="upper")] * (rank >= 4)
        last = call(2, ALL_GATHER, 1024, *[1] * len(first))
        write_chakra(tmp_path / "t", rank, [*first, last])
    tables = run(study(8, RING, chakra=tmp_path / "t"))
    assert sorted(tables["parties"]["ranks"].to_list()) == [
        list(range(8)),
        [4, 5, 6, 7],
    ]
    gather = tables["spans"].filter(collective="all_gather", rank=0).row(0, named=True)
    assert (gather["start_s"], gather["size_bytes"]) == (0, 8 * 1024)
    assert gather["joined_s"] == approx(150 * US, rel=1e-3)


def test_chakra_streams_overlap_and_callers_are_no_dependencies(tmp_path):
    nodes = [
        compute(1, 30, 5, ctrl_deps=[2], rf_id=1),
        compute(2, 7, 1, ctrl_deps=[404], is_cpu_op=True),
        compute(3, 80, 5),
        call(4, ALL_REDUCE, 4 * ELEMENTS, 5),
        compute(5, 10),
    ]
    plain = write_chakra(tmp_path / "t", 0, nodes)
    (tmp_path / "t.1.et.gz").write_bytes(gzip.compress(plain.read_bytes()))
    tables = run(study(2, RING, chakra=tmp_path / "t"))
    assert step_us(tables) == approx(120)
    assert tables["spans"].filter(kind="host")["start_s"][0] == approx(40 * US)


def test_chakra_sends_meet_receives_and_untimed_work_is_estimated(tmp_path):
    send = {"type": NodeType.SEND, "comm_dst": 1, "comm_size": 4 * ELEMENTS}
    write_chakra(
        tmp_path / "t", 0, [compute(1, 0, num_ops=10**9), compute(2, 0, 1) | send]
    )
    write_chakra(tmp_path / "t", 1, [compute(1, 0, type=NodeType.RECEIVE, comm_src=0)])
    gpu = {"flops": "100 TFLOP/s", "matmul_efficiency": 0.5}
    more = {"cluster": {"gpu": gpu}}
    assert step_us(run(study(2, more, chakra=tmp_path / "t"))) == approx(120, rel=1e-3)


def test_chakra_lists_its_groups_for_the_ranks_that_are_missing(tmp_path):
    nodes = [call(2, ALL_REDUCE, 64, pg_name="5")]
    write_chakra(tmp_path / "t", 3, nodes)
    with pytest.raises(InputError, match="does not list the members of group '5'"):
        run(study(4, chakra=tmp_path / "t"))
    groups = json.dumps([{"pg_name": "5", "pg_desc": "mesh_tp", "ranks": [2, 3]}])
    note = {"id": 1, "name": "## process_group:init ##", "type": NodeType.METADATA}
    write_chakra(
        tmp_path / "t", 3, [note | {"inputs": {"values": str([groups])}}, *nodes]
    )
    tables = run(study(4, chakra=tmp_path / "t"))
    assert tables["parties"]["ranks"].to_list() == [[0, 1], [2, 3]]
    assert tables["calls"]["dimension"].item() == "tp"
    (tmp_path / "t.3.et").rename(tmp_path / "t.2.et")
    with pytest.raises(InputError, match="groups of 4 ranks; add `gpus: 4`"):
        run(study(4, chakra=tmp_path / "t"))
    assert len(run(study(4, {"gpus": 4}, chakra=tmp_path / "t"))["parties"]) == 2


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        (
            [compute(n, 1, (n + 1) % 1000) for n in range(1000)],
            r"node 0 'op0': depends on itself, through node 1, node 2, node 3, 996 more",
        ),
        ([compute(1, 1, ctrl_deps=[1])], "node 1 'op1': depends on itself; remove"),
        ([compute(1, 1, 9)], "depends on node 9, which is not in the file"),
        ([compute(1, 1), compute(1, 2)], "has the id of another"),
        ([call(1, 17, 64)], "comm_type is 17"),
        ([], "has no nodes"),
    ],
)
def test_bad_chakra_graphs_are_refused(tmp_path, nodes, message):
    write_chakra(tmp_path / "t", 0, nodes)
    with pytest.raises(InputError, match=rf"t\.0\.et: .*{message}"):
        run(study(1, chakra=tmp_path / "t"))


def test_a_truncated_chakra_file_is_refused(tmp_path):
    file = write_chakra(tmp_path / "t", 0, [compute(1, 5), compute(2, 5)])
    whole = file.read_bytes()
    for cut in range(1, 9):
        file.write_bytes(whole[:-cut])
        with pytest.raises(InputError, match=r"byte \d+: not a whole Chakra message"):
            run(study(1, chakra=tmp_path / "t"))


def test_a_trace_shares_a_cluster_with_other_jobs(tmp_path):
    for rank in range(2):
        write_chakra(tmp_path / "t", rank, [compute(1, 50), call(2, ALL_REDUCE, 64)])
    model = {"model": TINY_MODEL, "training": {"seq_len": 128, "micro_batches": 2}}
    jobs = [
        {"name": "trace", "workload": {"chakra": tmp_path / "t"}, "start": "1 ms"},
        {"name": "model", "gpus": 4, "parallel": {"pp": 2}} | model,
    ]
    tables = run({"cluster": {"gpu": "H100", "gpus": 8}, "jobs": jobs})
    assert tables["ranks"]["role"].to_list() == [0, 1, 2, 2, 3, 3]
    own = tables["spans"].filter(pl.col("kind") != "idle", job=0)
    assert own["start_s"].to_list() == approx([1e-3] * len(own))
    assert tables["job_metrics"]["step_time_s"][0] == approx(50 * US, rel=1e-3)


@pytest.mark.parametrize("kind", ["chakra", "profile"])
def test_the_key_follows_the_files_content_and_not_their_place(tmp_path, kind):
    def key(folder, duration_us):
        folder.mkdir(exist_ok=True)
        write_chakra(folder / "t", 0, [compute(1, duration_us)])
        Kineto().kernel("gemm", 0, 1, duration_us).write(folder)
        given = study(1, **{kind: "t" if kind == "chakra" else "."})
        (planned,) = plan_scenarios("study", expand_study("study", given, folder, {}))
        settings = planned.settings["program"]
        stored = STAGES["program"].settings.model_validate_json(
            settings.model_dump_json()
        )
        assert STAGES["program"].key(stored, []) == planned.keys["program"]
        return planned.keys["program"]

    assert key(tmp_path / "a", 5) == key(tmp_path / "b", 5) != key(tmp_path / "a", 5000)
