"""The JSON Schema of a study."""

import json
import re

import pytest
from jsonschema import Draft202012Validator
from ruamel.yaml import YAML
from studies import IDEAL, training
from test_docs import PAGES, ROOT

from steptime.study.reader import STUDY_KEYS
from steptime.study.schema import study_schema

FILE = "workflow/schemas/study.schema.json"
SCHEMA = study_schema()
VALIDATOR = Draft202012Validator(SCHEMA)
STUDIES = {
    path.stem: path.read_text() for path in (ROOT / "config/studies").glob("*.yaml")
} | {
    f"{page.stem}-{number}": text
    for page in PAGES
    for number, text in enumerate(
        re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)
    )
}


def test_the_file_is_up_to_date():
    is_same = json.loads((ROOT / FILE).read_text()) == SCHEMA
    assert is_same, f"run `./run python -m steptime.study.schema > {FILE}`"


def test_it_is_a_schema_with_the_keys_that_the_reader_takes():
    Draft202012Validator.check_schema(SCHEMA)
    assert set(SCHEMA["properties"]) == set(STUDY_KEYS)


@pytest.mark.parametrize("name", sorted(STUDIES))
def test_shipped_and_documented_studies_are_valid(name):
    VALIDATOR.validate(YAML(typ="safe").load(STUDIES[name]))


@pytest.mark.parametrize(
    "change",
    [
        IDEAL,
        {"cluster": "calibrated.yaml", "model": "llama3-8b", "parallel": None},
        {"cluster": {"fabric": "fat-tree"}, "placement": {"order": "tp-pp-dp"}},
        {"search": "plan"},
        {"search": {"over": {"tp": [1, 2], "training.recompute": "full"}}},
        {"sweep": {"parallel.tp, parallel.pp": [[1, 2]], "faults.0.factor": [2]}},
        {"sweep": {"cluster.gpus": {"from": 8, "to": 64, "times": 2}}, "seeds": 3},
        {"exclude": [{"parallel.tp": 8, "name": "a"}], "cases": "cases.csv"},
        {"extends": "base.yaml", "parallel.tp": 2},
        {"measured": {"run": "traces"}, "report": {"detail": ["run"]}},
    ],
    ids=str,
)
def test_short_forms_and_grids_are_valid(change):
    VALIDATOR.validate(training(8) | change)


@pytest.mark.parametrize(
    "change",
    [
        {"paralel": {}},
        {"parallel": {"tpp": 2}},
        {"parallel": {"tp": 0}},
        {"parallel": {"schedule": "1f2b"}},
        {"parallel.tp": 2},
        {"cluster": {"gpu": {"preset": "H100", "memroy": "80 GB"}}},
        {"cluster": {"nic_bandwidth": 400}},
        {"cluster": {"nic_bandwidth": "400"}},
        {"collectives": {"channels": 65}},
        {"workload": {"collective": "all_reduce", "sise": "1 MiB"}},
        {"faults": [{"kind": "slow_gpu", "rnak": 1}]},
        {"search": {"kepe": 3}},
        {"report": {"whatif": False}},
        {"sweep": {"parallel.tpp": [2]}},
        {"sweep": {"parallel.tp": 2}},
        {"sweep": {"parallel.tp": {"from": 1, "too": 8}}},
        {"cases": [{"name": "a", "cluster.gups": 8}]},
        {"cases": [{"cluster.gpus": 8}]},
        {"extends": "base.yaml", "parallel.tpp": 2},
    ],
    ids=str,
)
def test_mistakes_are_not(change):
    assert not VALIDATOR.is_valid(training(8) | change)
