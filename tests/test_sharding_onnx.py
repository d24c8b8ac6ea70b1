"""ONNX files as operator graphs, and what is said of those that cannot be used."""

import random

import pytest
from onnx import TensorProto, helper
from test_sharding import ASCEND, chosen, mlp, search

from steptime import limits
from steptime.errors import InputError
from steptime.sharding.onnx_file import read_onnx
from steptime.study.workloads import OnnxWorkload


def node(kind, inputs, output, **attributes):
    return helper.make_node(kind, inputs.split(), output.split(), output, **attributes)


def save(folder, nodes, shape, weights, constants=None):
    """The weights are said to be in another file, which does not exist."""
    stored = [
        TensorProto(
            name=name,
            dims=dims,
            data_type=TensorProto.FLOAT,
            data_location=TensorProto.EXTERNAL,
        )
        for name, dims in weights.items()
    ]
    for name, values in (constants or {}).items():
        stored.append(
            helper.make_tensor(name, TensorProto.INT64, [len(values)], values)
        )
    x, y = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, dims)
        for name, dims in [("x", shape), (nodes[-1].output[0], None)]
    )
    graph = helper.make_graph(nodes, "test", [x], [y], stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)])
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    return folder / "model.onnx"


MLP = [
    node("MatMul", "x w1", "up"),
    node("Relu", "up", "act"),
    node("MatMul", "act w2", "down"),
]
WEIGHTS = {"w1": [1024, 4096], "w2": [4096, 1024]}


def attention(folder):
    nodes = [
        node("LayerNormalization", "x scale", "norm"),
        node("MatMul", "norm w", "qkv"),
        helper.make_node("Split", ["qkv"], list("qkv"), "split", axis=2, num_outputs=3),
        *(node("Reshape", f"{each} heads", f"{each}4") for each in "qkv"),
        node("Transpose", "q4", "qt", perm=[0, 2, 1, 3]),
        node("Transpose", "k4", "kt", perm=[0, 2, 3, 1]),
        node("Transpose", "v4", "vt", perm=[0, 2, 1, 3]),
        node("MatMul", "qt kt", "scores"),
        node("Softmax", "scores", "shares"),
        node("MatMul", "shares vt", "mixed"),
        node("Transpose", "mixed", "back", perm=[0, 2, 1, 3]),
        node("Shape", "x", "whole"),
        node("Mod", "whole large", "size"),  # ONNX's own inference stops at this.
        node("Reshape", "back size", "joined"),
        node("Add", "x joined", "residual"),
        node("ReduceMean", "residual last", "mean", keepdims=0),
    ]
    weights = {"scale": [256], "w": [256, 768]}
    constants = {"heads": [8, 128, 4, 64], "last": [2], "large": [1000]}
    return save(folder, nodes, [8, 128, 256], weights, constants)


def read(path, **dimensions):
    return read_onnx(OnnxWorkload(onnx=path, dimensions=dimensions))


@pytest.mark.parametrize("order", [[0, 1, 2], [1, 0, 2]])
def test_a_file_is_sharded_as_the_same_graph_built_directly(tmp_path, order):
    path = save(tmp_path, [MLP[at] for at in order], ["batch", 1024], WEIGHTS)
    ours, theirs = (search(g, 8) for g in (mlp(512, 1024), read(path, batch=512)))
    assert (chosen(theirs), theirs.cost) == (chosen(ours), ours.cost)


def test_a_split_of_the_batch_passes_through_reshapes_and_transposes(tmp_path):
    result = search(read(attention(tmp_path)), 8, **ASCEND)
    forms = {each.name: each.form for each in result.sharded.operators}
    assert {splits[0] for splits in chosen(result).values()} == {8}
    assert "size" not in forms
    assert forms["q4"].sizes == (8, 128, 4)  # Features are split by whole heads.
    assert forms["shares"].sizes == (8, 4, 128)
    assert forms["mean"].output.axes == (0, 1)


def test_convolutions_and_a_weight_that_two_layers_share(tmp_path):
    nodes = [
        node("Conv", "x filters", "net.0.conv", pads=[1, 1, 1, 1]),
        node("Conv", "net.0.conv filters", "net.1.conv", pads=[1, 1, 1, 1]),
        node("GlobalAveragePool", "net.1.conv", "pool"),
        node("Flatten", "pool", "flat"),
        node("Gemm", "flat w bias", "logits", transB=1),
    ]
    weights = {"filters": [16, 16, 3, 3], "w": [10, 16], "bias": [10]}
    operators = read(save(tmp_path, nodes, [32, 16, 8, 8], weights)).operators(True)
    assert [(each.form.kind, each.layer, each.form.sizes) for each in operators] == [
        ("shared", None, (16, 16, 3, 3)),
        ("matmul", 0, (32, 16, 16)),
        ("matmul", 1, (32, 16, 16)),
        ("pool", None, (32, 16)),
        ("reshape", None, (32, 16)),
        ("matmul", None, (32, 10, 16)),
    ]


def test_a_copy_of_an_initializer_is_a_parameter_of_its_own(tmp_path):
    nodes = [
        node("Identity", "w", "v"),
        node("Add", "x w", "a"),
        node("Add", "a v", "b"),
    ]
    operators = read(save(tmp_path, nodes, [8, 8], {"w": [8]})).operators(True)
    assert [each.form.inputs[1].tensor.is_parameter for each in operators] == [True] * 2


@pytest.mark.parametrize(
    ("nodes", "shape", "message"),
    [
        ([node("Mystery", "x", "odd")], [8, 8], "node 'odd': .*Mystery.*decomposed"),
        (MLP, ["batch", 1024], "node 'up': .*dynamic.*workload.dimensions.batch"),
        (MLP, [None, 1024], "node 'up': .*dynamic.*fixed shapes"),
        (MLP, None, "node 'up': .*cannot be inferred"),
        (MLP, [8, 100], "node 'up': MatMul cannot take.*mend"),
        (MLP, [2**50, 1024], "node 'up': .*over the limit.*smaller"),
        (
            [node("Add", "x b", "a"), node("Relu", "a", "b")],
            [8],
            "node '[ab]': .*cycle",
        ),
        ([node("Add", "x lost", "a")], [8], "node 'a': reads 'lost'"),
        ([node("Relu", "x", "a")] * 2, [8], "made twice"),
    ],
)
def test_a_bad_graph_is_refused_with_its_node(tmp_path, nodes, shape, message):
    with pytest.raises(InputError, match=message) as caught:
        read(save(tmp_path, nodes, shape, WEIGHTS))
    assert str(caught.value).startswith(str(tmp_path / "model.onnx"))


def test_a_file_too_large_or_a_dimension_it_lacks_is_refused(tmp_path, monkeypatch):
    path = save(tmp_path, MLP, ["batch", 1024], WEIGHTS)
    with pytest.raises(InputError, match="did you mean 'batch'"):
        read(path, bach=8)
    monkeypatch.setattr(limits, "OPERATORS", 2)
    with pytest.raises(InputError, match="3 operators is over the limit"):
        read(path, batch=8)
    monkeypatch.setattr(limits, "FILE_BYTES", 10)
    with pytest.raises(InputError, match="external data"):
        read(path, batch=8)


def test_a_file_cut_short_anywhere_is_refused(tmp_path):
    path = attention(tmp_path)
    whole = path.read_bytes()
    for length in random.Random(0).sample(range(len(whole)), 100):
        path.write_bytes(whole[:length])
        with pytest.raises(InputError, match="export it again"):
            read(path)
