"""The plan search, against simulating every plan."""

import itertools
import random
import shlex
from pathlib import Path

import polars as pl
import pytest
from studies import (
    TINY_MODEL,
    command,
    json_lines,
    run,
    step_s,
    summary,
    training,
    write,
)

from steptime.errors import InputError
from steptime.pipeline.local import run_variants
from steptime.search.launching import flags_for
from steptime.search.space import Space
from steptime.search.trials import Trials
from steptime.settings.dotted import with_values
from steptime.study.flags import Flags
from steptime.study.megatron import sharding_keys, study_keys
from steptime.study.reader import expand_study
from steptime.study.searching import SEARCHED

MODEL = {"layers": 8, "hidden": 4096, "heads": 32, "vocab": 32000, "gated_mlp": True}


def small_space(seed):
    """Three keys to search, with the others fixed at random."""
    pick = random.Random(seed)
    experts = pick.choice(
        [{}, {}, {"experts": 8, "top_k": 2, "expert_ffn_hidden": 2048}]
    )
    values = {
        "tp": [1, 2, 4],
        "cp": [1, 2],
        "pp": [2, 4, 1],
        "vpp": [1, 2],
        "schedule": ["1f1b", "zb-h1", "zb-v", "dualpipe"],
        "zero": [1, 0, 3],
        "micro_batch": [1, 2, 4],
        "recompute": ["none", "selective", "full"],
    } | ({"ep": [2, 1, 4]} if experts else {})
    over = {key: values[key] for key in pick.sample(sorted(values), 3)}
    fixed = {
        f"{SEARCHED[key]}.{key}": values[key][0] for key in values.keys() - over.keys()
    }
    gpu = {
        "preset": pick.choice(["H100", "A100"]),
        "memory": pick.choice(["24 GiB", "80 GiB"]),
    }
    study = {
        "cluster": {
            "gpu": gpu,
            "gpus": 32,
            "fabric": {"nodes_per_leaf": 2, "oversubscription": pick.choice([1, 4])},
        },
        "model": MODEL | experts,
        "training": {
            "seq_len": 4096,
            "global_batch": 128,
            "stack": pick.choice(["megatron-core", "pytorch"]),
        },
        "parallel": {"overlap_tp": pick.choice([True, False])}
        | ({"etp": 1} if experts else {}),
    }
    return with_values(study, fixed), over


def every_plan(study, over):
    for values in itertools.product(*over.values()):
        changes = {f"{SEARCHED[k]}.{k}": v for k, v in zip(over, values, strict=True)}
        try:
            tables = next(run_variants(study, [changes], Path(), "metrics"))
        except InputError:
            continue
        yield tables["summary"].row(0, named=True)


@pytest.mark.parametrize("seed", range(20))
def test_the_search_finds_the_best_of_all_the_plans(seed, tmp_path):
    study, over = small_space(seed)
    best_s = min(
        line["step_time_s"] for line in every_plan(study, over) if line["fits"]
    )
    path = write(tmp_path / "s.yaml", study | {"search": {"over": over, "keep": 1}})
    found = json_lines("plan", path)[0]
    assert found["fits"] and found["step_time_s"] <= 1.01 * best_s


@pytest.mark.parametrize("seed", range(6))
def test_no_simulation_beats_its_bounds(seed):
    study, _ = small_space(seed)
    study = study | {
        "parallel": {},
        "training": {
            "seq_len": 4096,
            "global_batch": 32,
            "stack": study["training"]["stack"],
        },
    }
    study = with_values(study, {"cluster.gpus": 16, "cluster.gpu.memory": "1 TiB"})
    (named,) = expand_study("s", study | {"search": {}}, Path(), {})
    trials = Trials(Space(named.scenario, named.search), study, Path())
    for plan in trials.plans.sample(12, seed=seed).iter_rows(named=True):
        line = trials.simulate(plan)
        assert plan["least_s"] <= 1.01 * line["step_time_s"], line["changes"]
        assert plan["least_bytes"] <= 1.001 * line["peak_memory_bytes"], line["changes"]


STUDY = training(
    16,
    model=MODEL,
    training={"seq_len": 4096, "micro_batches": None, "global_batch": 32},
    parallel={"tp": 2, "cp": 1},
)


def test_it_keeps_what_is_fixed_and_writes_the_winner(tmp_path):
    winner = tmp_path / "elsewhere" / "best.yaml"
    write(tmp_path / "model.yaml", MODEL)
    path = write(tmp_path / "s.yaml", STUDY | {"model": "model.yaml"})
    lines = json_lines("plan", path, "-o", winner)
    times_s = [line["step_time_s"] for line in lines]
    assert len(lines) >= 8 and times_s == sorted(times_s)
    assert all(line["parallel"]["tp"] == 2 and line["fits"] for line in lines)
    assert json_lines("simulate", winner)[0]["step_time_s"] == times_s[0]
    last = (
        STUDY
        | {"model": MODEL}
        | {key: lines[-1][key] for key in ("parallel", "training")}
    )
    assert summary(last)["step_time_s"] == times_s[-1]
    front = [line["peak_memory_bytes"] for line in lines if line["is_on_front"]]
    assert len(front) > 1 and front == sorted(front, reverse=True)


def test_it_can_keep_to_megatrons_plans_and_to_a_number_of_simulations(tmp_path):
    study = with_values(STUDY, {"parallel.pp": 4, "search.simulations": 5})
    path = write(tmp_path / "s.yaml", study)
    anything, launchable = (
        [
            line["parallel"]["schedule"]
            for line in json_lines("plan", path, "--set", f"search.launchable={on}")
        ]
        for on in ("false", "true")
    )
    assert anything[0] != "1f1b" and set(launchable) == {"1f1b"} and len(anything) <= 5


def test_when_nothing_fits_it_says_by_how_much(tmp_path):
    study = with_values(
        STUDY, {"cluster.gpus": 2, "cluster.gpu": {"preset": "H100", "memory": "8 GiB"}}
    )
    result = command("plan", write(tmp_path / "s.yaml", study))
    assert (
        result.exit_code == 2 and "GiB too much" in result.stderr and not result.stdout
    )


def test_the_fewest_gpus_meet_the_deadline_and_fewer_do_not(tmp_path):
    fixed = {
        "parallel": {"pp": 1, "zero": 1},
        "training.recompute": "none",
        "budget.tokens": "1T",
    }
    study = with_values(STUDY, fixed | {"training.global_batch": 192})

    def best(gpus, *more):
        return command(
            "plan",
            write(tmp_path / "s.yaml", study),
            "--set",
            f"cluster.gpus={gpus}",
            *more,
        )

    days = {
        gpus: json_lines(
            "plan", write(tmp_path / "s.yaml", study), "--set", f"cluster.gpus={gpus}"
        )[0]["days"]
        for gpus in (32, 48)
    }
    deadline = f"search.deadline={(days[32] + days[48]) / 2} d"
    assert " are 48, " in best(16, "--set", deadline).stdout


@pytest.mark.parametrize(
    ("model", "plan"),
    [
        ("llama3-70b", {"tp": 4, "cp": 2, "pp": 4, "vpp": 3, "overlap_tp": True}),
        ("llama3-70b", {"tp": 4, "pp": 2, "zero_shards": 4, "bucket": "4 GiB"}),
        ("llama3-70b", {"tp": 4, "pp": 2, "order": "tp-pp-dp"}),
        ("deepseek-v3", {"pp": 8, "ep": 16, "layers_per_chunk": [8] * 7 + [5]}),
        (
            "qwen3-235b-a22b",
            {"tp": 2, "ep": 8, "etp": 1, "zero": 3, "ep_comm": "all_to_all"},
        ),
    ],
)
def test_the_flags_read_back_as_the_same_step(model, plan):
    batch = {"seq_len": 4096, "micro_batches": 8, "recompute": "full"}
    study = {
        "cluster": {"gpu": "H100", "gpus": 128},
        "model": model,
        "training": batch,
        "parallel": {key: value for key, value in plan.items() if key != "order"},
        "placement": {"order": plan.get("order")},
    }
    text, left_out = flags_for(study, Path(), {})
    assert not left_out
    flags = Flags(text, "flags")
    keys = study_keys(flags)
    keys |= sharding_keys(flags, keys | {"cluster.gpus": 128})
    again = summary(with_values({"cluster": study["cluster"]}, keys))
    for figure in ("step_time_s", "peak_memory_bytes", "tokens_per_s"):
        assert again[figure] == pytest.approx(summary(study)[figure], rel=1e-4)
    assert (
        shlex.split(text)[0].startswith("--") and shlex.join(shlex.split(text)) == text
    )


@pytest.mark.parametrize(
    "changes",
    [
        {"placement": "spread"},
        {"placement.order": "pp-tp-dp"},
        {"parallel.prefetch": 2},
        # Megatron would have two copies of the experts, where this has one.
        {"parallel.zero_shards": 4},
    ],
    ids=str,
)
def test_what_no_flag_can_say_is_named(changes):
    study = training(32, model={"experts": 8}, parallel={"tp": 2, "pp": 2, "ep": 2})
    assert flags_for(study, Path(), changes)[1] == list(changes)


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"search.over": {"tp": [1, 2]}}, "set too"),
        ({"search.over": {"hidden": [1]}}, "cannot search"),
        ({"search.over": {"zero": [7]}}, "zero cannot be"),
        ({"parallel.tp": 5}, "no plan can exist"),
    ],
)
def test_a_search_that_cannot_be_made_is_refused(changes, words, tmp_path):
    result = command("plan", write(tmp_path / "s.yaml", with_values(STUDY, changes)))
    assert result.exit_code == 2 and words in result.stderr


@pytest.mark.parametrize("verb", [["plan"], ["export", "timeline"]], ids=str)
def test_no_input_is_written_over(verb, tmp_path):
    model = write(tmp_path / "model.yaml", TINY_MODEL)
    base = write(tmp_path / "base.yaml", training(2, model="model.yaml"))
    study = write(tmp_path / "s.yaml", {"extends": "base.yaml"})
    for path in (model, base, study, tmp_path / "new.yaml.gz"):
        assert command(*verb, study, "-o", path).exit_code == 2
    assert step_s({"extends": "s.yaml"}, tmp_path) and len([*tmp_path.iterdir()]) == 3


def test_the_winner_can_move_with_its_inputs_and_every_plan_is_accounted_for(tmp_path):
    (lab := tmp_path / "lab").mkdir()
    write(lab / "model.yaml", TINY_MODEL)
    search = {"launchable": True, "simulations": 2}
    study = training(4, model="model.yaml", search=search)
    command("plan", write(lab / "s.yaml", study), "-o", lab / "out" / "best.yaml")
    moved = lab.rename(tmp_path / "moved")
    assert json_lines("simulate", moved / "out" / "best.yaml")[0]["fits"]
    tables = run(study, moved)
    fallen = tables["fallen"].filter(~pl.col("reason").str.starts_with("cannot exist"))
    assert (
        fallen["plans"].sum() + len(tables["plans"]) == tables["searches"]["plans"][0]
    )
