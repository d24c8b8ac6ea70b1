"""A sharding search as a study: lowered, simulated, and printed."""

import subprocess
import sys

import polars as pl
import pytest
from studies import (
    collective,
    command,
    json_lines,
    merged,
    run,
    summary,
    training,
    write,
)
from test_sharding_onnx import MLP, WEIGHTS, attention, save

from steptime.errors import InputError

TIGHT = {"device_memory_capacity": "1 GiB"}


def sharding(gpus=16, **more):
    study = training(gpus, search={"kind": "sharding"}, training={"micro_batch": 16})
    return merged(study, more)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"search": TIGHT},
        {"search": {"search_mode": "recursive_programming"}},
        {"model": {"experts": 8, "shared_expert_ffn_hidden": 512, "dense_layers": 1}},
        {"model": {"attention": "mla", "tied_embeddings": False}},
    ],
    ids=str,
)
def test_the_cost_is_the_simulated_step_and_the_memory_is_its_peak(changes):
    tables = run(sharding(parallel={"overlap_dp": False}, **changes))
    found, figures = (
        tables[n].row(0, named=True) for n in ("sharding_searches", "summary")
    )
    assert tables["sharding"]["cost"].sum() == pytest.approx(found["cost"])
    assert figures["step_time_s"] == pytest.approx(found["cost"], rel=0.2)
    assert figures["peak_memory_bytes"] == found["memory_bytes"]
    assert found["memory_bytes"] <= found["capacity_bytes"]
    assert figures["compute_s"] == pytest.approx(
        tables["sharding"]["computation"].sum(), rel=0.01
    )


def test_data_parallelism_is_near_the_same_plan_made_by_hand():
    sizes = {"model": {"hidden": 4096, "heads": 32}, "training": {"seq_len": 4096}}
    fixed = {
        "strategies": {
            f"*.{name}": [[16, 1, 1]] for name in ("qkv", "output", "up", "down")
        }
    }
    ours = summary(sharding(search=fixed, **sizes))
    theirs = summary(training(16, parallel={"zero": 0}, **sizes))
    assert ours["step_time_s"] == pytest.approx(theirs["step_time_s"], rel=0.15)
    for key in ("parameters", "tokens_per_s", "mfu"):
        assert ours[key] == pytest.approx(theirs[key], rel=0.15)


def test_groups_are_the_ranks_that_differ_in_a_splits_bits(tmp_path):
    study = {
        "cluster": {"gpu": "H100", "gpus": 8},
        "workload": {"onnx": str(save(tmp_path, MLP, [512, 1024], WEIGHTS))},
        "search": {
            "kind": "sharding",
            "strategies": {"up": [[2, 1], [1, 4]], "down": [[2, 4], [4, 1]]},
        },
    }
    tables = run(study)
    sent = tables["ops"].filter(kind="collective").select("name", "group", "size_bytes")
    assert sent.rows() == [
        ("down", "mesh_11", 256 * 1024 * 4),
        ("gradients", "mesh_100", 2 * 1024 * 1024 * 4),
    ]
    assert tables["work"]["tokens", "parameters"].row(0) == (512, 2 * 1024 * 4096)
    assert tables["summary"]["fits"].item()
    first = tables["members"].filter(communicator=0)
    assert first.filter(group="mesh_11")["rank"].to_list() == [0, 1, 2, 3]
    assert first.filter(group="mesh_100")["rank"].to_list() == [0, 4]
    assert tables["sharding"].select(
        "input_splits", "output_splits", "inputs"
    ).rows() == [
        ("2×1, 1×4", "2×4", "[]"),
        ("2×4", "2×4", "[0]"),
        ("2×4, 4×1", "2×1", "[1]"),
    ]


def test_inference_has_no_backward_pass_and_frees_each_pass():
    tables = run(sharding(search={"run_phase": 1}))
    assert set(tables["ops"]["phase"]) == {"input", "forward"}
    peak_bytes = tables["summary"]["peak_memory_bytes"].item()
    assert peak_bytes == tables["sharding_searches"]["memory_bytes"].item()


def test_gradients_overlap_and_are_fused():
    def outcome(**plan):
        tables = run(sharding(parallel=plan))
        return len(tables["ops"].filter(name="gradients")), tables["summary"][
            "step_time_s"
        ].item()

    each, exposed, fused = (
        outcome(bucket=0),
        outcome(overlap_dp=False),
        outcome(fusion="optimal"),
    )
    assert exposed[0] < fused[0] < each[0]
    assert fused[1] < exposed[1]


def test_a_pass_of_no_given_size_shrinks_until_it_fits():
    def passes(capacity):
        search = {"kind": "sharding", "device_memory_capacity": capacity}
        tables = run(training(16, search=search))
        assert tables["work"]["tokens"].item() == 4 * 16 * 1024
        return tables["sharding_searches"]["passes"].item()

    assert passes("70 GiB") == 4 < passes("300 MiB")
    with pytest.raises(InputError, match="smallest plan"):
        passes("10 MiB")


def test_a_sharded_job_runs_beside_another():
    job = {key: value for key, value in sharding().items() if key != "cluster"}
    noise = {
        "name": "noise",
        "workload": collective("all_reduce", 2**20, 8)["workload"],
    }
    tables = run(
        {
            "cluster": {"gpu": "H100", "gpus": 32},
            "jobs": [noise, job | {"name": "ours"}],
        }
    )
    assert set(tables["sharding"]["job"]) == {1}
    ours = tables["job_metrics"].filter(pl.col("name") == "ours")["step_time_s"].item()
    assert ours == pytest.approx(summary(sharding())["step_time_s"])


def test_the_command_needs_no_search_section_and_drops_a_plan_made_by_hand(tmp_path):
    plain = write(
        tmp_path / "a.yaml",
        training(8, parallel={"tp": 2}, training={"recompute": "full"}),
    )
    (line,) = json_lines("shard", plain, "--set", "search.device_memory_capacity=1 GiB")
    searched = training(8, search={"kind": "sharding", **TIGHT})
    (same,) = json_lines("simulate", write(tmp_path / "b.yaml", searched))
    assert line["step_time_s"] == same["step_time_s"]
    (kindless,) = json_lines(
        "shard", write(tmp_path / "c.yaml", training(8, search=TIGHT))
    )
    assert line["search"]["capacity_bytes"] == 2**30
    assert kindless["search"] == line["search"]
    assert line["operators"][-1]["name"] == "loss"
    result = command("shard", plain)
    assert "parallel.tp, training.recompute" in result.stderr
    assert "layers.*.mlp.up" in result.stdout
    assert "the least possible" in result.stdout


def test_a_bad_onnx_file_exits_with_one_message(tmp_path):
    path = attention(tmp_path)
    path.write_bytes(path.read_bytes()[:100])
    study = {"cluster": {"gpu": "H100", "gpus": 8}, "workload": {"onnx": "model.onnx"}}
    result = command("shard", write(tmp_path / "study.yaml", study))
    assert result.exit_code == 2
    assert "model.onnx: cut short" in result.stderr


@pytest.mark.parametrize(
    ("study", "message"),
    [
        (sharding(parallel={"tp": 2}), "parallel.tp has no effect"),
        (sharding(training={"recompute": "full"}), "training.recompute has no effect"),
        (sharding(training={"precision": "fp8"}), "needs bf16"),
        (sharding(search={"run_phase": 1}, parallel={"bucket": 0}), "in inference"),
        (sharding(model={"mtp_layers": 1}), "set it to 0"),
        (sharding(training={"micro_batches": None, "global_batch": 24}), "multiple of"),
        (sharding(training={"micro_batches": 10**8}), "ops is over the limit"),
        (
            collective("all_reduce", 8, 8, search={"kind": "sharding"}),
            "without a model",
        ),
    ],
)
def test_a_study_that_cannot_be_sharded_is_refused(study, message):
    with pytest.raises(InputError, match=message):
        run(study)


def test_the_workflow_gives_what_the_command_does(tmp_path):
    attention(tmp_path)
    graph = {"model": None, "training": None, "workload": {"onnx": "model.onnx"}}
    cases = [
        {"name": "searched", "search": {"kind": "sharding", **TIGHT}},
        {"name": "graph", **graph},
        {"name": "fused", "parallel.fusion": {"algorithm": 2, "tail_time": "1 ms"}},
    ]
    study = write(tmp_path / "study.yaml", training(8, cases=cases))
    arguments = [sys.executable, "-m", "steptime", "run", study, "--config", "shards=1"]
    subprocess.run(arguments, cwd=tmp_path, check=True, capture_output=True)
    written = pl.read_csv(tmp_path / "results" / "study" / "summary.csv")
    expected = [line["step_time_s"] for line in json_lines("simulate", study)]
    assert written["step_time_s"].to_list() == pytest.approx(expected)
