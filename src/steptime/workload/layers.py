"""A model's layers, from the embedding to the loss."""

from collections.abc import Callable

from steptime.workload.attention import Attention
from steptime.workload.experts import expert_block
from steptime.workload.kernels import VALUE_BYTES
from steptime.workload.modules import Module, in_sequence, named, recomputed, saving
from steptime.workload.operators import Operators

EMBEDDING = -1
Built = dict[tuple[object, ...], Module]


def model_layers(ops: Operators, built: Built | None = None) -> dict[int, Module]:
    """By number. The embedding is layer -1, and the loss follows the last layer.

    Plans that differ only in the experts' degrees, or in full recompute, can share what
    is `built`.
    """
    model, built = ops.model, {} if built is None else built
    numbers = range(model.layers + model.mtp_layers)
    sparse = list(map(model.has_experts, numbers))
    kinds = {each: layer(ops, each, built) for each in set(sparse)}
    layers = dict(enumerate(map(kinds.__getitem__, sparse[: model.layers])))
    further = [
        _further_token(ops, kinds[each], built) for each in sparse[model.layers :]
    ]
    head = in_sequence(_once(_head, ops, built), *further)
    if model.tied_embeddings and (ops.degrees.pp == 1 or ops.plan.traits.is_folded):
        head = head._replace(parameters=head.parameters - _vocabulary(ops))
    return {EMBEDDING: _once(_embedding, ops, built), **layers, model.layers: head}


def layer(ops: Operators, has_experts: bool, built: Built | None = None) -> Module:
    built = {} if built is None else built
    if has_experts:
        second = _once(_experts, ops, built, ops.degrees.ep, ops.degrees.etp)
    else:
        second = _once(_mlp, ops, built)
    whole = in_sequence(_once(_attention, ops, built), second)
    is_recomputed = ops.training.recompute == "full"
    return recomputed(whole, ops.boundary_bytes) if is_recomputed else whole


def _once(
    build: Callable[[Operators], Module], ops: Operators, built: Built, *more: int
) -> Module:
    if (build, *more) not in built:
        built[build, *more] = build(ops)
    return built[build, *more]


def _attention(ops: Operators) -> Module:
    return named("attention", Attention(ops).block())


def _mlp(ops: Operators) -> Module:
    return named("mlp", ops.input_norm(), ops.mlp(ops.model.ffn_hidden), ops.residual())


def _experts(ops: Operators) -> Module:
    return named("experts", expert_block(ops))


def _vocabulary(ops: Operators) -> float:
    return ops.model.vocab * ops.model.hidden / ops.degrees.tp


def _embedding(ops: Operators) -> Module:
    """Its gradient is made dense, and then added to the step's."""
    size_bytes, weight_bytes = ops.gathered_bytes, VALUE_BYTES * _vocabulary(ops)
    lookup = Module(
        [
            ops.kernel("forward", 2 * size_bytes, launches=4),
            *ops.scatter("forward", size_bytes),
        ],
        [
            *ops.gather("input_grad", size_bytes),
            ops.kernel("input_grad", 2 * size_bytes + 4 * weight_bytes, launches=4),
        ],
        parameters=_vocabulary(ops) + ops.model.learned_positions * ops.model.hidden,
        workspace_bytes=weight_bytes,
    )
    return named("embedding", lookup)


def _head(ops: Operators) -> Module:
    logits = ops.column(
        ops.model.hidden, ops.model.vocab / ops.degrees.tp, precise=True
    )
    head = named("loss", ops.input_norm(), logits, _loss(ops))
    gradient_bytes = VALUE_BYTES * _vocabulary(ops) + 2 * ops.gathered_bytes
    return head._replace(
        workspace_bytes=max(gradient_bytes, head.workspace_bytes), matrices=frozenset()
    )


def _loss(ops: Operators) -> Module:
    size_bytes: float = VALUE_BYTES * ops.tokens * ops.model.vocab
    if ops.stack.gathers_logits and not ops.training.fused_loss:
        exchange = Module(ops.collective("forward", "all_gather", "tp", size_bytes), [])
        if exchange.forward:  # The shards are then joined.
            join = ops.kernel("forward", 2 * size_bytes)
            exchange = Module([*exchange.forward, join], [], size_bytes)
    else:  # Each rank keeps its share, and they exchange a maximum and two sums.
        size_bytes /= ops.degrees.tp
        sums = ops.collective("forward", "all_reduce", "tp", 4 * ops.tokens)
        exchange = Module([op._replace(repeats=3, launches=3) for op in sums], [])
    if ops.training.fused_loss:
        kernel = ops.streaming(3 * size_bytes, 2 * size_bytes)
        return in_sequence(exchange, kernel, saving(size_bytes))
    # A 32-bit copy goes through the softmax, and two more through its gradient.
    steps = ops.streaming(7 * size_bytes, 11 * size_bytes, launches=6)
    copies = Module([], [], 2 * size_bytes, workspace_bytes=4 * size_bytes)
    return in_sequence(exchange, steps, copies)


def _further_token(ops: Operators, body: Module, built: Built) -> Module:
    """Multi-token prediction joins a state to the next embedding, and shares the head."""
    head = _once(_head, ops, built)._replace(parameters=ops.model.hidden)
    return in_sequence(_once(_join, ops, built), body, head)


def _join(ops: Operators) -> Module:
    hidden = ops.model.hidden
    join = ops.linear(ops.tokens, 2 * hidden, hidden / ops.degrees.tp)
    return named("further_token", ops.input_norm(), ops.input_norm(), join)
