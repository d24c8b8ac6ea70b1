"""Traces as workloads."""

from functools import lru_cache
from pathlib import Path

from steptime.errors import InputError, InvalidScenario
from steptime.files.traces import chakra_files, profile_files
from steptime.files.versions import file_version
from steptime.profiles.reader import read_recordings
from steptime.profiles.recording import Recording
from steptime.study.stages import Replay
from steptime.study.workloads import ChakraWorkload, TracedWorkload
from steptime.workload.chakra import chakra_traces
from steptime.workload.explicit import ExplicitProgram
from steptime.workload.profile import profile_traces
from steptime.workload.traced import join_traces


def ranks_of_replay(workload: TracedWorkload, gpus: int, is_asked: bool) -> int:
    """As many as ran, unless the study asks for more."""
    recorded = _recorded_ranks(workload)
    if recorded > gpus:
        mend = "ask for more" if is_asked else "use a larger cluster"
        raise InvalidScenario(
            f"workload: the traces are of {recorded} ranks, but the job has {gpus} "
            f"GPUs; {mend}"
        )
    return gpus if is_asked else recorded


def replay_program(
    replay: Replay, ranks: int
) -> tuple[ExplicitProgram, dict[str, float]]:
    workload, recorded = replay.traces, _recorded_ranks(replay.traces)
    if isinstance(workload, ChakraWorkload):
        traces = chakra_traces(chakra_files(workload.chakra), replay.processor)
        listed = (max(each, default=0) for t in traces for each in t.groups.values())
        if (recorded := max(recorded, 1 + max(listed, default=0))) > ranks:
            raise InvalidScenario(
                f"workload.chakra: the traces list groups of {recorded} ranks; add "
                f"`gpus: {recorded}`, or the files of the missing ranks"
            )
        return join_traces(traces, recorded, ranks, gathers_parts=True), {}
    traces, steps = profile_traces(_recordings(workload.profile))
    return join_traces(traces, recorded, ranks), {"iterations": steps}


def _recorded_ranks(workload: TracedWorkload) -> int:
    if isinstance(workload, ChakraWorkload):
        return chakra_files(workload.chakra)[-1][0] + 1
    recordings = _recordings(workload.profile)
    return max(max(each.world_size or 0, each.rank + 1) for each in recordings)


def _recordings(path: Path) -> list[Recording]:
    return _read(path, tuple(map(file_version, profile_files(path))))


# Each scenario of a sweep asks for the same ones.
@lru_cache(maxsize=4)
def _read(path: Path, _versions: tuple[tuple[Path, int, int], ...]) -> list[Recording]:
    recordings = read_recordings(path)
    for each in recordings:
        if each.waits is None:
            raise InputError(
                f"{each.path}: does not record what the host launched and waited for; "
                "replay a trace of the PyTorch profiler"
            )
    return recordings
