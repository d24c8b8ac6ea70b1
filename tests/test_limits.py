"""Past each stated limit, a study is refused before it takes much memory."""

import gzip
import resource
import subprocess
import sys

import pytest
from studies import collective, training, write

CAP_BYTES = 3 * 2**30
FLOW = {"fidelity": "flow"}


def refusal(folder, study):
    """The cap is on data, since libraries reserve address space that they never use."""
    result = subprocess.run(
        [sys.executable, "-m", "steptime", "simulate", write(folder / "s.yaml", study)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (CAP_BYTES,) * 2),
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert result.returncode == 2 and not result.stdout, result.stderr
    return result.stderr


@pytest.mark.parametrize(
    ("study", "words"),
    [
        (training(2**21), "cluster.gpus"),
        (
            training(8, seeds=400, sweep={"training.seq_len": {"from": 1, "to": 400}}),
            "scenarios",
        ),
        (training(8, model={"layers": 10**9}), "ops"),
        (training(8, training={"iterations": 10**9}), "ops"),
        (training(8, model={"layers": 10**9}, search="plan"), "ops"),
        (
            collective(
                "all_reduce",
                1,
                64,
                cluster={"fabric": {"nodes_per_leaf": 1, "spines": 10**6}},
            ),
            "links",
        ),
        (collective("all_to_all", 2**30, 2**16), "connections"),
        (
            collective(
                "all_reduce", 2**30, 512, workload={"repeats": 10**6}, simulation=FLOW
            ),
            "flows",
        ),
    ],
)
def test_too_much_is_refused(study, words, tmp_path):
    assert words in refusal(tmp_path, study)


def test_a_file_that_unzips_to_too_much_is_refused(tmp_path):
    (tmp_path / "w.txt.gz").write_bytes(gzip.compress(b"0" * 2**24) * 1024)
    study = {"cluster": {"gpu": "H100", "gpus": 8}, "workload": {"simai": "w.txt.gz"}}
    assert "limit of 256 MiB" in refusal(tmp_path, study)
