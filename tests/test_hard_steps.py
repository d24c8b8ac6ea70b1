"""Training steps that have broken other simulators, at the sizes that broke them."""

import polars as pl
import pytest
from studies import json_lines, run, simai_row, simai_study, step_s, training, write

from steptime.errors import InputError

SEVEN_B = {"layers": 32, "hidden": 4096, "heads": 32}


def test_a_simai_pipeline_finishes_with_replicas_of_four(tmp_path):
    header = "HYBRID_TRANSFORMER model_parallel_NPU_group: 4 pp: 2 pp_comm: 4096"
    row = simai_row(forward=(900, "ALLREDUCE", 64), weights=(900, "ALLREDUCE", 64))
    tables = run(simai_study(tmp_path, header, [row, row], 32))
    assert set(tables["collective_metrics"].filter(dimension="dp")["members"]) == {4}
    sends = tables["matrix"].filter(collective="send_recv")
    assert {(rank, rank ^ 16) for rank in range(32)} == set(
        sends["source", "destination"].rows()
    )


def test_deepseek_dispatches_and_combines_in_both_passes():
    study = training(64, model="deepseek-v3", parallel={"tp": 1, "ep": 64})
    spans = run(study)["spans"].filter(rank=0)
    calls = spans.filter(collective="all_to_all", layer=30, micro_batch=0)
    assert calls["phase"].to_list() == ["forward"] * 2 + ["input_grad"] * 2
    assert spans.filter(dimension="tp").is_empty()


def test_a_huge_batch_on_too_few_gpus_gives_a_line_that_does_not_fit(tmp_path):
    study = training(16, model="gpt3-175b", parallel={"tp": 2}) | {
        "training": {"seq_len": 2048, "global_batch": 1024, "micro_batch": 2}
    }
    (line,) = json_lines("simulate", write(tmp_path / "s.yaml", study))
    assert line["status"] == "ok" and line["fits"] is False
    assert line["tokens_per_s"] * line["step_time_s"] == pytest.approx(1024 * 2048)


def test_repeated_runs_do_not_drift():
    study = training(
        512, model=SEVEN_B, parallel={"tp": 4}, cluster={"routing": "ecmp"}
    )
    one, other = run(study), run(study)
    assert all(one[name].equals(other[name]) for name in one)


def test_iterations_and_a_tree_act_and_an_unknown_setting_is_refused():
    one, three = (run(training(8, training={"iterations": n})) for n in (1, 3))
    ends_s = [each["spans"].select(pl.max("end_s")).item() for each in (one, three)]
    assert ends_s[1] == pytest.approx(3 * ends_s[0], rel=0.01)
    plan = {"zero": 0, "overlap_dp": False}
    ring, tree = (
        step_s(training(64, parallel=plan, collectives={"algorithm": name}))
        for name in ("ring", "tree")
    )
    assert ring != tree
    with pytest.raises(InputError, match="unknown key 'passes'"):
        run(training(8, training={"passes": 3}))
