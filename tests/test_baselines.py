"""Comparing scenarios: with a baseline, between models, and with the study's what-ifs."""

import pytest
from browsing import aggregated
from studies import (
    TINY_MODEL,
    collective,
    command,
    json_lines,
    simai_row,
    step_s,
    summary,
    training,
    write,
)

import steptime
from steptime.output.database import query
from steptime.output.report.answer import answer
from steptime.output.report.baselines import against_the_baseline
from steptime.output.report.curves import every_scenario_as_lines
from steptime.output.report.results import Results
from steptime.output.report.sweeps import along_each_key

QUICK = {"report": {"what_if": False}}
CASES = [{"name": "fast"}, {"name": "slow", "cluster.nic_bandwidth": "10 Gb/s"}]
GRID = training(16, cases=CASES, sweep={"parallel.tp": [1, 2, 3]}) | QUICK
SLOW_GPU = [{"kind": "slow_gpu", "rank": 3, "factor": 3}]


def lines(tmp_path, study, *options):
    found = json_lines("simulate", write(tmp_path / "s.yaml", study), *options)
    return {line["name"]: line for line in found}


@pytest.mark.parametrize(
    ("baseline", "of_slow_at_2"),
    [
        ("fast", "fast tp=2"),
        ("fast tp=1", "fast tp=1"),
        ({"parallel.tp": 1}, "slow tp=1"),
        ({"tp": 1}, "slow tp=1"),
        ({"name": "fast", "parallel.tp": 1}, "fast tp=1"),
    ],
)
def test_each_scenario_is_compared_with_its_twin(baseline, of_slow_at_2, tmp_path):
    study = GRID | {"report": {"what_if": False, "baseline": baseline}}
    found = lines(tmp_path, study)
    own, twin = found["slow tp=2"], found[of_slow_at_2]
    assert (own["baseline"], twin["relative_time"]) == (of_slow_at_2, 1)
    # Twice the tensor degree halves the replicas, and so the batch.
    batches = 2 / twin["parallel.tp"]
    assert own["relative_time"] == pytest.approx(
        own["step_time_s"] * batches / twin["step_time_s"]
    )
    assert found["slow tp=3"]["relative_time"] is None
    stored = steptime.simulate(study)["scenarios"]
    assert stored["relative_time"].to_list() == pytest.approx(
        [line["relative_time"] for line in found.values()]
    )


def test_a_case_named_baseline_is_one(tmp_path):
    assert "relative_time" not in lines(tmp_path, GRID)["slow tp=1"]
    study = GRID | {"cases": [CASES[1], {"name": "Baseline"}]}
    assert lines(tmp_path, study)["slow tp=1"]["relative_time"] > 1
    assert "+0.0%" in command("simulate", tmp_path / "s.yaml").stdout


def test_a_key_that_is_set_leaves_the_rest_of_the_baseline(tmp_path):
    study = GRID | {"report": {"baseline": {"name": "fast", "parallel.tp": 1}}}
    assert (
        lines(tmp_path, study, "--set", "parallel.tp=2")["slow"]["baseline"] == "fast"
    )


@pytest.mark.parametrize(
    ("report", "words"),
    [
        ({"baseline": "fsat"}, "did you mean 'fast'"),
        ({"baseline": {"parallel.pp": 1}}, "parallel.pp is not swept"),
        ({"baseline": {"parallel.tp": 8}}, "is never 8; choose from 1, 2, 3"),
        ({"baseline": ["fast"]}, "baseline: should be a name"),
        ({"what_if": [{"faults": SLOW_GPU}]}, "report.what_if.0: needs a name"),
        ({"what_if": [{"name": "a"}]}, "changes nothing"),
        ({"what_if": [{"name": "a", "parallel.tpp": 2}]}, "did you mean 'tp'"),
        ({"what_if": [{"name": "a", "gpus": 8}] * 2}, "the same name"),
        ({"what_if": {"name": "a", "gpus": 8}}, "what_if: should be true, false, or"),
    ],
)
def test_a_comparison_that_cannot_be_made_is_refused(report, words, tmp_path):
    result = command("simulate", write(tmp_path / "s.yaml", GRID | {"report": report}))
    assert result.exit_code == 2 and words in result.stderr


def test_a_smaller_model_does_not_win_by_being_faster(tmp_path):
    models = [
        {"name": name, "model": TINY_MODEL | {"layers": layers}}
        for name, layers in [("large", 16), ("small", 2)]
    ]
    sweep = {"parallel.tp": [8, 4, 2, 1], "training.micro_batch": [1, 2]}
    aggregated(tmp_path, training(8, cases=models, sweep=sweep) | QUICK)
    results = Results(tmp_path / "results.sqlite")
    large, small = (
        max(results.lines[at : at + 8], key=lambda line: line["tokens_per_s"])
        for at in (0, 8)
    )
    found = answer(results)
    assert found.line == large and "16 scenarios of 2 models" in found.verdict
    assert any(f"is {small['name']}, at" in note.text for note in found.notes)
    (figure,) = along_each_key(results)
    joined = [row for row in figure.rows if row["standing"] == "Best"]
    assert {large["name"], small["name"]} <= {
        row["scenario"] for row in joined if row["key"] == "parallel.tp"
    }
    assert large["is_featured"] and small["is_featured"]


def test_the_winner_of_a_search_is_tried_under_the_studys_what_ifs(tmp_path):
    study = training(8, budget={"tokens": "1T"}, search={"simulations": 2})
    cases = [
        {"name": "a slow GPU", "faults": SLOW_GPU},
        {"name": "odd stages", "parallel.pp": 3},
    ]
    aggregated(tmp_path, study | {"report": {"what_if": cases}})
    results = Results(tmp_path / "results.sqlite")
    best = results.runs[0]
    slow, odd = best.rows("what_ifs", rest="AND kind = 'case' ORDER BY rowid")
    expected = summary(best.parsed("given") | {"faults": SLOW_GPU})
    assert slow["days"] == pytest.approx(expected["days"])
    assert slow["days"] > best.line["days"] and "does not divide" in odd["reason"]
    texts = " ".join(note.text for note in answer(results).notes)
    assert f"{slow['days']:,.1f} days" in texts and "odd stages cannot" in texts


def test_a_what_if_follows_the_content_of_a_file_that_it_names(tmp_path):
    study = training(2, report={"what_if": [{"name": "other", "model": "m.yaml"}]})
    for layers in (2, 4):
        write(tmp_path / "m.yaml", TINY_MODEL | {"layers": layers})
        aggregated(tmp_path, study)
        sql = "SELECT step_time_s FROM what_ifs WHERE kind = 'case'"
        (row,) = query(tmp_path / "results.sqlite", sql)
        assert row["step_time_s"] == step_s(training(2, model={"layers": layers}))


def test_seeds_are_drawn_as_a_mean_and_a_range(tmp_path):
    sweep = {
        "cluster.routing": ["adaptive", "ecmp"],
        "cluster.fabric.oversubscription": [1, 2],
    }
    fabric = {"kind": "fat-tree", "nodes_per_leaf": 1}
    study = collective(
        "all_reduce", 2**28, 32, cluster={"fabric": fabric}, sweep=sweep, seeds=3
    )
    baseline = {"cluster.routing": "adaptive"}
    aggregated(tmp_path, study | {"report": {"what_if": False, "baseline": baseline}})
    results = Results(tmp_path / "results.sqlite")
    ratios = [line["relative_time"] for line in results.lines[-3:]]
    (bars,), (curves,) = against_the_baseline(results), every_scenario_as_lines(results)
    assert (len(bars.rows), len(curves.rows)) == (2, 4) and min(ratios) < max(ratios)
    assert [1 + bars.rows[-1][key] for key in ("least", "change", "most")] == (
        pytest.approx([min(ratios), sum(ratios) / 3, max(ratios)])
    )


def test_one_list_of_crossed_cases_can_have_the_baseline(tmp_path):
    cases = [CASES, [{"name": "one"}, {"name": "two", "parallel.tp": 2}]]
    found = lines(tmp_path, training(16, cases=cases, report={"baseline": "fast"}))
    assert [line["baseline"] for line in found.values()] == ["fast one", "fast two"] * 2


def test_a_baseline_that_cannot_exist_is_pointed_out(tmp_path):
    aggregated(tmp_path, GRID | {"report": {"what_if": False, "baseline": {"tp": 3}}})
    assert "nothing is compared" in command("simulate", tmp_path / "study.yaml").stdout
    notes = answer(Results(tmp_path / "results.sqlite")).notes
    assert "No baseline" in [note.label for note in notes]


def test_workload_files_are_not_ranked_against_each_other(tmp_path):
    for name, time_ns in [("long", 9000), ("short", 100)]:
        (tmp_path / name).write_text(
            f"DATA\n1\n{simai_row(forward=(time_ns, 'NONE', 0))}"
        )
    study = {"cluster": {"gpu": "H100", "gpus": 2}, "workload": {"simai": "long"}}
    aggregated(
        tmp_path, study | QUICK | {"sweep": {"workload.simai": ["long", "short"]}}
    )
    found = answer(Results(tmp_path / "results.sqlite"))
    assert found.verdict == "2 scenarios of 2 models. The best for long is"


def test_a_what_if_adds_its_faults_and_splits_new_stages_anew(tmp_path):
    plan = {"pp": 2, "layers_per_chunk": [5, 3]}
    other = [{"kind": "slow_gpu", "rank": 0, "factor": 1.5}]
    cases = [
        {"name": "another", "faults": other},
        {"name": "stages", "parallel.pp": 4},
        {"name": "batch", "training.micro_batches": 8},
    ]
    study = training(4, parallel=plan, faults=SLOW_GPU)
    aggregated(tmp_path, study | {"report": {"what_if": cases}})
    results = Results(tmp_path / "results.sqlite")
    rows = results.runs[0].rows("what_ifs", rest="AND kind = 'case' ORDER BY rowid")
    assert [row["step_time_s"] for row in rows[:2]] == [
        step_s(study | {"faults": SLOW_GPU + other}),
        step_s(study | {"parallel": {"pp": 4}}),
    ]
    notes = [note.text for note in answer(results).notes if note.label == "What if"]
    assert ["for each token" in text for text in notes] == [False, True, True]
