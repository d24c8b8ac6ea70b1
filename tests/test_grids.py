"""Ranges, keys that vary together, exclusions, seeds, case tables and extended studies."""

import pytest
from studies import TINY_MODEL, command, training, write

from steptime.errors import InputError
from steptime.study import reader


def read_study(path, overrides):
    return reader.read_study(path, overrides).scenarios


def varied(tmp_path, overrides=None, **grid):
    path = write(tmp_path / "s.yaml", training(8) | grid)
    return [list(each.varied.values()) for each in read_study(path, overrides or {})]


@pytest.mark.parametrize(
    ("key", "given", "values"),
    [
        ("cluster.gpus", {"from": 8, "to": 100, "times": 2}, [8, 16, 32, 64]),
        ("training.micro_batch", {"from": 1, "to": 3}, [1, 2, 3]),
        (
            "simulation.tolerance",
            {"from": 0, "to": 0.03, "step": 0.01},
            [0, 0.01, 0.02, 0.03],
        ),
        (
            "cluster.nic_bandwidth",
            {"from": "100 Gb/s", "to": "400Gb/s", "times": 2},
            ["100 Gb/s", "200 Gb/s", "400 Gb/s"],
        ),
    ],
)
def test_a_range_includes_its_end(tmp_path, key, given, values):
    assert varied(tmp_path, sweep={key: given}) == [[value] for value in values]


def test_keys_vary_together_with_exclusions_and_seeds(tmp_path):
    grid = {
        "sweep": {
            "parallel.tp, parallel.pp": [[1, 4], [2, 2], [4, 2]],
            "parallel.zero": [0, 1],
        },
        "exclude": [{"parallel.tp": [1, 2], "parallel.zero": 0}],
    }
    assert varied(tmp_path, **grid) == [[1, 4, 1], [2, 2, 1], [4, 2, 0], [4, 2, 1]]
    assert varied(tmp_path, **grid, seeds=2)[:3] == [
        [1, 4, 1, 0],
        [1, 4, 1, 1],
        [2, 2, 1, 0],
    ]
    assert varied(tmp_path, {"parallel.tp": 2}, **grid) == [[4, 1], [2, 1]]


@pytest.mark.parametrize(
    "text",
    [
        "name,parallel.tp,cluster.nic_bandwidth\na,2,\n007,,200 Gb/s\n",
        "\ufeffMy cases\r\n\r\nName; Parallel.TP ;cluster.nic_bandwidth;\r\n"
        'a;2;;\r\n;;;\r\n007;;"200 Gb/s";\r\n',
        "```\n|name|parallel.tp|cluster.nic_bandwidth|\n|---|--:|---|\n|a|2||\n"
        "|007||200 Gb/s|\n```\n",
    ],
)
def test_cases_come_from_a_table(tmp_path, text):
    (tmp_path / "cases.csv").write_bytes(text.encode())
    scenarios = read_study(
        write(tmp_path / "s.yaml", training(8, cases="cases.csv")), {}
    )
    assert [(each.name, each.varied) for each in scenarios] == [
        ("a", {"parallel.tp": 2}),
        ("007", {"cluster.nic_bandwidth": "200 Gb/s"}),
    ]


def test_a_spreadsheets_total_is_no_case(tmp_path):
    (tmp_path / "cases.csv").write_text("name,parallel.tp\na,2\nb,2\nTotal,4\n")
    with pytest.raises(InputError, match="line 4: 'Total' looks like"):
        varied(tmp_path, cases="cases.csv")


def test_lists_of_cases_are_crossed(tmp_path):
    cases = [
        [{"name": "a"}, {"name": "b", "parallel.tp": 2}],
        [{"name": "c", "gpus": 4}, {"name": "d"}],
    ]
    assert varied(tmp_path, cases=cases) == [[4], [], [2, 4], [2]]


def test_a_key_is_never_undone_by_its_section(tmp_path):
    sweep = {"cluster.gpu.memory": ["1 GiB"], "cluster.gpu": ["A100"]}
    base = write(
        tmp_path / "b.yaml", training(8, cluster={"fabric": "fat-tree"}, sweep=sweep)
    )
    child = {"extends": "b.yaml", "cluster": {"fabric": {"oversubscription": 4}}}
    cluster = read_study(write(tmp_path / "s.yaml", child), {})[0].scenario.cluster
    assert (cluster.gpu.memory, cluster.fabric.kind) == (2**30, "fat-tree")
    assert (
        "undoes it" in command("simulate", base, "--set", "cluster={gpu: H100}").stderr
    )


def test_a_study_extends_another_whose_paths_stay_its_own(tmp_path):
    (tmp_path / "base").mkdir()
    write(tmp_path / "base" / "model.yaml", TINY_MODEL)
    sweep = {"parallel.tp": [1, 2]}
    write(tmp_path / "base" / "b.yaml", training(8, model="model.yaml", sweep=sweep))
    child = {
        "extends": "base/b.yaml",
        "cluster": {"gpus": 16},
        "sweep": {"parallel.pp": [4]},
    }
    (named,) = read_study(write(tmp_path / "s.yaml", child), {})
    scenario = named.scenario
    assert (scenario.cluster.gpus, scenario.parallel.pp, scenario.model.layers) == (
        16,
        4,
        8,
    )


@pytest.mark.parametrize(
    ("grid", "words"),
    [
        ({"extends": "s.yaml"}, "leads back to itself"),
        ({"extends": "swept.yaml", "parallel": {"tp": 8}}, "sweeps it"),
        ({"cases": "cases.csv"}, "line 2, column parallel.tp"),
        ({"extends": "absent.yaml"}, "absent.yaml"),
        ({"sweep": {"cluster.gpus": {"from": 8, "to": 4}}}, "does not rise"),
        (
            {"sweep": {"cluster.gpus": {"from": 8, "to": 64, "times": 1}}},
            "does not rise",
        ),
        ({"sweep": {"cluster.gpus": {"from": 1, "to": 1e12}}}, "over the limit"),
        (
            {
                "sweep": {
                    "parallel.bucket": {"from": "1 MiB", "to": "1 GiB", "times": 2}
                }
            },
            "same unit",
        ),
        ({"sweep": {"parallel.tp, parallel.pp": [[1, 2], [4]]}}, "lists of 2"),
        (
            {"sweep": {"parallel.tp": [1, 2]}, "exclude": [{"parallel.tp": 3}]},
            "matches no",
        ),
        ({"sweep": {"parallel.tp": [1]}, "exclude": [{"parallel.tp": 1}]}, "leaves no"),
        (
            {"sweep": {"parallel.tp": [1]}, "exclude": [{"parallel.pp": 1}]},
            "not varied",
        ),
        ({"sweep": {"simulation.seed": [1]}, "seeds": 2}, "varies twice"),
        ({"report": {"detail": ["absent"]}}, "no scenario is named"),
    ],
)
def test_a_bad_grid_is_refused(tmp_path, grid, words):
    write(tmp_path / "swept.yaml", {"sweep": {"parallel.tp": [1, 2]}})
    (tmp_path / "cases.csv").write_text("name,parallel.tp\na,#DIV/0!\n")
    result = command("simulate", write(tmp_path / "s.yaml", training(8) | grid))
    assert result.exit_code == 2 and words in result.stderr


def test_a_path_is_relative_to_the_preset_or_the_base_that_has_it(tmp_path):
    (lab := tmp_path / "lab").mkdir()
    write(lab / "gpu.yaml", {"preset": "H100", "memory": "1 GiB"})
    write(lab / "cluster.yaml", {"gpu": "gpu.yaml", "gpus": 8})
    write(lab / "model.yaml", TINY_MODEL | {"layers": 3})
    (lab / "cases.csv").write_text("name,model\nsmall,model.yaml\n")
    write(lab / "b.yaml", training(8, cases="cases.csv") | {"cluster": "cluster.yaml"})
    # Files of the same names beside the study must not be taken for them.
    write(tmp_path / "gpu.yaml", {"preset": "A100"})
    write(tmp_path / "model.yaml", TINY_MODEL)
    (named,) = read_study(write(tmp_path / "s.yaml", {"extends": "lab/b.yaml"}), {})
    assert (named.scenario.cluster.gpu.memory, named.scenario.model.layers) == (
        2**30,
        3,
    )
    assert named.varied == {"model": "lab/model.yaml"}


def test_changes_to_a_presets_file_merge_as_a_cases_do(tmp_path):
    gpu = {"preset": "H100", "memory": "1 GiB"}
    write(tmp_path / "lab.yaml", {"gpu": gpu, "gpus": 8, "fabric": "fat-tree"})
    changes = {"gpu": {"preset": "A100"}, "fabric": {"oversubscription": 2}}
    studies = [
        {"cluster": {"preset": "lab.yaml"} | changes},
        {
            "cluster": {"gpu": gpu, "gpus": 8, "fabric": "fat-tree"},
            "cases": [{"name": "a", "cluster": changes}],
        },
    ]
    one, other = (
        read_study(write(tmp_path / "s.yaml", training(8) | each), {})[0].scenario
        for each in studies
    )
    assert one == other and one.cluster.fabric.kind == "fat-tree"
    assert one.cluster.gpu.memory > 2**36
