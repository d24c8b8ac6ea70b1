"""Small traces, as the profilers write them. Times are microseconds."""

import gzip
import io
import json

from google.protobuf import proto

from steptime.profiles.chakra import message_classes

ALL_REDUCE = "ncclDevKernel_AllReduce_Sum_f32_RING_LL(ncclDevComm*)"
SEND_RECV = "ncclDevKernel_SendRecv(ncclDevComm*)"


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = json.dumps(content).encode()
    path.write_bytes(gzip.compress(text) if path.suffix == ".gz" else text)
    return path


def event(name, cat, start, end, args=None, pid=1, tid=1):
    times = {"ts": start, "dur": end - start, "args": args or {}}
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid} | times


def notes(collective, elements, ranks, description="", name="7", **more):
    """What PyTorch 2.3 and later note of a call on 4-byte elements."""
    return {
        "Collective name": collective,
        "In msg nelems": elements,
        "Out msg nelems": elements,
        "dtype": "Float",
        "Group size": len(ranks),
        "Process Group Name": name,
        "Process Group Description": description,
        "Process Group Ranks": str(list(ranks)),
    } | {key.replace("_", " "): value for key, value in more.items()}


class Kineto:
    def __init__(self, rank=0, world_size=1):
        self.events = []
        self.info = {"rank": rank, "world_size": world_size}

    def host(self, name, start, end, args=None, cat="user_annotation"):
        self.events.append(event(name, cat, start, end, args))
        return self

    def step(self, number, start, end):
        return self.host(f"ProfilerStep#{number}", start, end)

    def runtime(self, name, start, end):
        link = {"correlation": len(self.events) + 100}
        return self.host(name, start, end, link, "cuda_runtime")

    def kernel(self, name, launch, start, end, stream=7, args=None, device=0):
        self.runtime("cudaLaunchKernel", launch, launch + 1)
        args = (
            self.events[-1]["args"]
            | {"stream": stream, "device": device}
            | (args or {})
        )
        self.events.append(event(name, "kernel", start, end, args, device, stream))
        return self

    def call(self, launch, start, end, args, stream=20):
        return self.kernel(ALL_REDUCE, launch, start, end, stream, args)

    def write(self, folder, name=None, **header):
        content = {"distributedInfo": self.info, "traceEvents": self.events} | header
        return write_json(folder / (name or f"rank-{self.info['rank']}.json"), content)


def write_chakra(prefix, rank, nodes):
    """Each node is a mapping of its fields, with its attributes among them."""
    classes, content = message_classes(), io.BytesIO()
    proto.serialize_length_prefixed(classes["Metadata"](version="1.0"), content)
    for given in nodes:
        fields = classes["Node"].DESCRIPTOR.fields_by_name
        node = classes["Node"](**{k: v for k, v in given.items() if k in fields})
        for name in given.keys() - set(fields):
            slot = {bool: "value12", int: "value3", str: "value13"}[type(given[name])]
            node.attr.add(name=name, **{slot: given[name]})
        proto.serialize_length_prefixed(node, content)
    path = prefix.with_name(f"{prefix.name}.{rank}.et")
    path.write_bytes(content.getvalue())
    return path
