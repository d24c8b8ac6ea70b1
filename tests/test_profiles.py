"""Reading PyTorch's and msprof's profiles."""

import polars as pl
import pytest
from pytest import approx
from trace_files import ALL_REDUCE, SEND_RECV, Kineto, event, notes, write_json

from steptime import limits
from steptime.errors import InputError
from steptime.profiles.reader import read_profiles
from steptime.tables import MARKS, SPANS

MARK_NAMES = ["start_s", "forward_start_s", "backward_end_s", "end_s"]
HEADER = (
    "Device_id,Iteration ID,FP Start(us),BP End(us),Iteration End(us),Iteration Time(us),"
    "FP to BP Time(us),Iteration Refresh(us),Data Aug Bound(us),Model ID"
    + ",Reduce Start(us),Reduce Duration(us)"
    * 2
)


def in_us(frame, *columns):
    return frame.select((pl.col(columns) * 1e6).round(3)).rows()


def two_steps(rank=0):
    trace = Kineto(rank, 4).step(5, 1000, 1100).step(6, 1100, 1200)
    trace.kernel("gemm", 1005, 1010, 1040)
    trace.host("autograd::engine::evaluate_function: Mm", 1020, 1030, cat="cpu_op")
    trace.kernel("gemm_backward", 1025, 1040, 1090)
    trace.call(1035, 1060, 1120, notes("allreduce", 256, range(4), "default_pg", "0"))
    trace.kernel("Memcpy DtoH", 1095, 1120, 1130)
    return trace.kernel("gemm", 1110, 1130, 1150)


def test_work_belongs_to_the_step_that_launched_it(tmp_path):
    two_steps().kernel("late", 1210, 1215, 1220).write(tmp_path)
    tables = read_profiles(tmp_path)
    spans, marks = tables["spans"], tables["marks"]
    assert (spans.schema, marks.schema) == (SPANS, MARKS)
    assert spans.select("op", "iteration", "kind", "stream").rows() == [
        (0, 5, "compute", "7"),
        (1, 5, "compute", "7"),
        (2, 5, "collective", "20"),
        (3, 5, "memory", "7"),
        (4, 6, "compute", "7"),
    ]
    assert in_us(spans, "ready_s", "start_s", "joined_s", "end_s")[2] == (
        60,
        60,
        60,
        120,
    )
    assert in_us(marks, *MARK_NAMES) == [(0, 10, 90, 130), (130, None, None, 200)]


def test_work_issued_before_the_recording_is_left_out(tmp_path):
    trace = two_steps()
    trace.events.append(
        event("old", "kernel", 1001, 1009, {"stream": 7, "correlation": 1})
    )
    trace.events.append(
        event("new", "kernel", 1160, 1170, {"stream": 7, "correlation": 999})
    )
    spans = read_profiles(trace.write(tmp_path))["spans"]
    assert "old" not in spans["name"]
    assert spans.filter(name="new")["iteration"].item() == 6


def test_ranks_share_an_origin_and_tags_though_some_are_missing(tmp_path):
    two_steps(1).write(
        tmp_path / "a", "one.pt.trace.json.gz", baseTimeNanoseconds=10**18
    )
    two_steps(3).write(tmp_path / "b", baseTimeNanoseconds=10**18 + 7)
    (tmp_path / "results.csv").write_text("rank,time\n0,1\n")
    write_json(tmp_path / "settings.json", [1, 2])
    calls = read_profiles(tmp_path)["spans"].filter(kind="collective")
    assert in_us(calls, "start_s") == [(60,), (60.007,)]
    assert calls["rank"].to_list() == [1, 3]
    labels = calls.select("tag", "group", "members", "size_bytes", "dimension").unique()
    assert labels.rows() == [(0, "world", 4, 1024, "dp")]


def test_nanoseconds_survive_a_clock_that_counts_from_1970(tmp_path):
    file = Kineto().kernel("a", 111, 222, 223).write(tmp_path)
    text = file.read_text().replace('"ts": 111', '"ts": 1712345678901234.001')
    file.write_text(text.replace('"ts": 222', '"ts": 1712345678901234.568'))
    tables = read_profiles(file)
    assert in_us(tables["spans"], "start_s", "end_s") == [(0.567, 1.567)]
    assert tables["marks"]["iteration"].to_list() == [0]


def test_rank_falls_back_to_the_device(tmp_path):
    trace = Kineto().kernel("a", 0, 1, 2, device=2).kernel("b", 2, 3, 4, device=5)
    spans = read_profiles(trace.write(tmp_path, distributedInfo={}))["spans"]
    assert spans.select("rank", "name").rows() == [(2, "a"), (5, "b")]


@pytest.mark.parametrize(
    ("annotation", "kernel", "expected"),
    [
        ("nccl:all_to_all", SEND_RECV, ("collective", "all_to_all", 48, "ep", None)),
        (
            "nccl:_all_gather_base",
            ALL_REDUCE,
            ("collective", "all_gather", 192, "dp", None),
        ),
        ("nccl:recv 0<-3", SEND_RECV, ("receive", "send_recv", 48, "pp", 3)),
        ("forward", ALL_REDUCE, ("collective", "all_reduce", None, "dp", None)),
    ],
)
def test_older_traces_describe_a_call_on_the_host(
    tmp_path, annotation, kernel, expected
):
    inputs = {"Input Dims": [[4, 6]], "Input type": ["c10::BFloat16"]}
    trace = Kineto(0, 4).host(annotation, 0, 10, inputs).kernel(kernel, 5, 20, 30)
    spans = read_profiles(trace.write(tmp_path))["spans"]
    assert (
        spans["kind", "collective", "size_bytes", "dimension", "peer"].row(0)
        == expected
    )


def test_groups_are_told_apart_and_sends_meet_their_receives(tmp_path):
    for rank in range(4):
        pair, stages = [rank // 2 * 2, rank // 2 * 2 + 1], [rank % 2, rank % 2 + 2]
        trace = Kineto(rank, 4)
        trace.call(0, 1, 2, notes("allreduce", 8, pair, "TENSOR_MODEL_PARALLEL_GROUP"))
        link = notes("send", 8, stages, Dst_Rank=1)
        trace.call(3, 4, 5, link if rank < 2 else notes("recv", 8, stages, Src_Rank=0))
        trace.write(tmp_path)
    spans = read_profiles(tmp_path)["spans"]
    calls = spans.group_by("group", "tag", "dimension").agg("rank")
    assert sorted(calls.select("dimension", "rank").rows()) == [
        ("pp", [0, 2]),
        ("pp", [1, 3]),
        ("tp", [0, 1]),
        ("tp", [2, 3]),
    ]
    assert spans["group"].n_unique() == 4


def named(kind, pid, tid=0, **args):
    return {"ph": "M", "name": kind, "pid": pid, "tid": tid, "args": args}


def test_msprof_reference_iteration(tmp_path):
    lane = {"ph": "X", "pid": 10248640, "tid": 70013}
    marks = {"Iteration ID": 1, "FP Start": "830074691.065", "BP End": "830082803.479"}
    events = [
        {"name": "Iteration 1", "cat": "Iteration Time", "args": marks}
        | {"ts": "830073224.426", "dur": 9598.772},
        {
            "name": "Iteration 2",
            "cat": "Iteration Time",
            "ts": "830090000.000",
            "dur": 10,
        }
        | {"args": {"Iteration ID": 2, "FP Start": "N/A", "BP End": "N/A"}},
        {"name": "Reduce_1_0", "cat": "Reduce", "ts": "830080000.000", "dur": 30.312}
        | {"args": {"Iteration ID": 1, "Reduce Start 0": "830080000000"}},
        {"name": "GetNext", "cat": "GetNext Time", "ts": "830089990.000", "dur": 5},
    ]
    names = [
        named("process_name", 10248640, name="Ascend Hardware"),
        named("process_labels", 10248640, labels="NPU 0"),
        named("thread_name", 10248640, 70013, name="Step Trace(Model ID:13)"),
    ]
    file = write_json(tmp_path / "device_4/t.json", [e | lane for e in events] + names)
    spans, marks = read_profiles(file).values()
    assert marks.select("job", "rank", "iteration").rows() == [(13, 0, 1), (13, 0, 2)]
    (start, forward, backward, end), second = in_us(marks, *MARK_NAMES)
    assert (end - start, backward - forward, end - backward) == approx(
        (9598.772, 8112.414, 19.719), abs=1e-6
    )
    assert second[1:3] == (None, None)
    assert spans.select("job", "iteration", "kind", "phase").rows() == [
        (13, 1, "collective", None),
        (13, 2, "host", "input"),
    ]


def step_trace_2023(iteration):
    start, args = 1000.0 * iteration, {"Iteration ID": iteration}
    marks = args | {"FP Start": start + 5, "BP End": start + 60.000005}
    return [
        named("thread_name", 3, 9, name="Model ID:2"),
        event("Iteration", "Iteration Time", start, start + 100, marks, 3, 9),
        event("Reduce_0", "Reduce", start + 61, start + 99, args, 3, 9),
    ]


def timeline_2023():
    return [
        *step_trace_2023(1),
        named("process_name", 3, name="Ascend Hardware"),
        named("process_name", 4, name="HCCL"),
        named("thread_name", 4, 70000, name="Communication Kernel"),
        event("Conv", None, 1005, 1060, {"Task Type": "AI_CORE"}, 3, 2),
        event("EVENT_WAIT", None, 1060, 1061, {"Task Type": "EVENT_WAIT"}, 3, 2),
        event("MEMCPY_ASYNC", None, 1070, 1080, {"Task Type": "MEMCPY_ASYNC"}, 3, 12),
        event("Memcpy", None, 1070, 1080, {"stream id": 12}, 4, 1),
        event("Default/AllReduce-op534_0", None, 1062, 1098, None, 4, 70000),
    ]


def test_a_timeline_and_its_step_trace_count_each_reduce_once(tmp_path):
    write_json(tmp_path / "msprof_6_2_1.json", timeline_2023())
    write_json(
        tmp_path / "step_trace_6_2_1.json", step_trace_2023(1) + step_trace_2023(2)
    )
    spans, marks = read_profiles(tmp_path).values()
    assert marks.select("rank", "job", "iteration").rows() == [(6, 2, 1), (6, 2, 2)]
    assert in_us(marks, *MARK_NAMES)[0] == (0, 5, 60, 100)
    assert spans.select("job", "iteration", "collective").rows() == [
        (2, 1, None),
        (2, 1, "all_reduce"),
        (2, 2, "all_reduce"),
    ]
    assert in_us(spans, "start_s") == [(5,), (62,), (1061,)]
    write_json(tmp_path / "profiler_info_14.json", {})
    assert read_profiles(tmp_path)["marks"]["rank", "device"].row(0) == (14, 6)


def test_step_table_with_its_hazards(tmp_path):
    rows = [
        "3,1,1010.5\t,1060\t,1100\t,100,49.5,40,N/A,13,1020\t,18446744073709521.304,1070\t,8",
        "3,2,N/A,0,1300.001\t,100.001,N/A,N/A,N/A,13,1250\t,7",
    ]
    (tmp_path / "step_trace.csv").write_text("\r\n".join([HEADER, *rows]))
    spans, marks = read_profiles(tmp_path).values()
    assert in_us(marks, *MARK_NAMES) == [(0, 10.5, 60, 100), (200, None, None, 300.001)]
    assert in_us(spans, "start_s", "end_s") == [(20, 50.312), (70, 78), (250, 257)]
    assert spans["rank", "job", "iteration"].rows() == [(3, 13, 1)] * 2 + [(3, 13, 2)]


def test_files_that_other_programs_have_saved_again(tmp_path):
    header = HEADER.replace("Device_id", "Device ID").replace(",", ";")
    text = f"Run 42\n\n{header}\n5;1;N/A;N/A;150;50;N/A;N/A;N/A;1\n;;;\n"
    (tmp_path / "steps.csv").write_text(text, encoding="utf-8-sig")
    Kineto(1).kernel("a", 0, 1, 2, stream="7").kernel("b", 2, 3, 4, 8.0).write(tmp_path)
    spans, marks = read_profiles(tmp_path).values()
    assert marks["rank"].to_list() == [1, 5]
    assert spans["stream"].to_list() == ["7", "8"]


def test_a_single_device_has_marks_and_no_reduces(tmp_path):
    (tmp_path / "steps.csv").write_text(f"{HEADER}\n0,1,N/A,N/A,150,50,N/A,N/A,N/A,1\n")
    spans, marks = read_profiles(tmp_path).values()
    assert (spans.schema, len(spans)) == (SPANS, 0)
    assert in_us(marks, "start_s", "end_s") == [(0, 50)]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.json", '{"traceEvents": [{"ph": "X"', r"a\.json: not JSON .*truncated"),
        ("a.json.gz", "{}", r"a\.json\.gz: cannot be read"),
        ("a.json", '{"nodes": []}', "holds no profile; give one of"),
        ("a.json", '{"traceEvents": []}', r"a\.json: has no device events"),
        (
            "a.json",
            '{"traceEvents": [{"ph": "X", "dur": []}]}',
            r"traceEvents\[0\]\.dur",
        ),
        (
            "a.json",
            '{"traceEvents": [{"ph": "X", "name": "k", "args": {"stream": 7}}]}',
            "event 'k': ts is no time",
        ),
        ("a.csv", HEADER, r"a\.csv: has no rows"),
        (
            "a.csv",
            f"{HEADER}\n0,1,1,2,9,5,1,1,1,1,3,1.84467E+16",
            "line 2: reduce duration",
        ),
        ("a.csv", f"{HEADER}\n0,1,1,2", "line 2: iteration end.* is empty"),
    ],
)
def test_bad_files_are_refused(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_profiles(tmp_path)


def test_bad_folders_are_refused(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="absent: cannot be read"):
        read_profiles(tmp_path / "absent")
    for name in ("a.json", "b.json"):
        two_steps().write(tmp_path / "kineto", name)
        write_json(tmp_path / "msprof" / name, timeline_2023())
    for folder in tmp_path.iterdir():
        with pytest.raises(InputError, match=r"b\.json: is of rank 0, as is .*a\.json"):
            read_profiles(folder)
    monkeypatch.setattr(limits, "TRACE_BYTES", 100)
    with pytest.raises(InputError, match=r"a\.json: over the limit"):
        read_profiles(tmp_path)
