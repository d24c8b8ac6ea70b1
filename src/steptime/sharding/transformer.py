"""A transformer as an operator graph. Activations are [sequence, token, feature]."""

import math

from steptime.errors import InvalidScenario
from steptime.sharding.graph import Graph, Scores, Tensor, parameter
from steptime.study.sharding import Batch
from steptime.workload.architecture import architecture_of
from steptime.workload.kernels import VALUE_BYTES

TOKEN_BYTES = LOSS_BYTES = 4


class TransformerGraph(Graph):
    def __init__(self, batch: Batch) -> None:
        super().__init__()
        model = self.model = architecture_of(batch.model)
        if model.mtp_layers:
            raise InvalidScenario(
                "model.mtp_layers: the sharding search has no graph for them; set it to 0"
            )
        table = _weight(model.vocab, model.hidden)
        if model.tied_embeddings:
            table = self.shared("vocabulary", table)
        tokens = Tensor((batch.sequences, batch.seq_len), TOKEN_BYTES)
        x = self.add("embedding", "lookup", "bs,vh->bsh", tokens, table, like=table)
        if model.learned_positions:
            places = _weight(model.learned_positions, model.hidden)
            x = self.add("positions", "add", "bsh,.h->bsh", x, places)
        for self.layer in range(model.layers):
            name = f"layers.{self.layer}"
            x = self._sum(
                f"{name}.attention", x, self._attention(f"{name}.attention", x)
            )
            normed = self._norm(f"{name}.mlp.norm", x)
            if model.has_experts(self.layer):
                y = self._experts(f"{name}.experts", normed)
            else:
                y = self._mlp(f"{name}.mlp", normed, model.ffn_hidden)
            x = self._sum(f"{name}.mlp", x, y)
        self.layer = None
        x = self.add("logits", "matmul", "bsh,vh->bsv", self._norm("norm", x), table)
        self.add("loss", "loss", "bsv->bs", x, like=Tensor((), LOSS_BYTES))

    def _sum(self, name: str, x: Tensor, y: Tensor) -> Tensor:
        return self.add(f"{name}.residual", "add", "bsh,bsh->bsh", x, y)

    def _norm(self, name: str, x: Tensor) -> Tensor:
        weights = _weight(1 + (self.model.norm == "layer"), x.shape[-1])
        return self.add(name, "norm", "bs.,..->bs.", x, weights, shape=x.shape)

    def _linear(
        self, name: str, x: Tensor, width: int, has_bias: bool = False
    ) -> Tensor:
        """With a fourth dimension, before the features, it is one for each expert."""
        experts = x.shape[2:-1]
        e = "e" * len(experts)
        weights = [_weight(*experts, x.shape[-1], width)]
        weights += [_weight(*experts, width)] * has_bias
        formula = f"bs{e}k,{e}kn{f',{e}n' * has_bias}->bs{e}n"
        return self.add(name, "matmul", formula, x, *weights)

    def _attention(self, name: str, x: Tensor) -> Tensor:
        model, x = self.model, self._norm(f"{name}.norm", x)
        if model.is_latent:
            queries = x
            if model.q_rank:
                queries = self._linear(f"{name}.q_down", x, model.q_rank)
            latent = self._linear(f"{name}.kv_down", x, model.kv_rank + model.rope_dim)
            kv_width = model.heads * (model.head_dim + model.value_dim)
            # The rotary part of the keys is not expanded.
            expansion = _weight(model.kv_rank, kv_width)
            inputs = [
                self._linear(f"{name}.q_up", queries, model.heads * model.key_dim),
                self.add(f"{name}.kv_up", "matmul", "bsk,kn->bsn", latent, expansion),
            ]
        else:
            width = (model.heads + 2 * model.kv_heads) * model.head_dim
            inputs = [self._linear(f"{name}.qkv", x, width, model.biases != "none")]
        sequences, seq_len, _ = x.shape
        x = self.add(
            f"{name}.core",
            "attention",
            ",".join(["b.h"] * len(inputs)) + "->b.h",
            *inputs,
            shape=(sequences, seq_len, model.heads * model.output_dim),
            divides={"h": model.kv_heads},
            scores=Scores(
                sequences * seq_len * model.heads,
                model.keys_seen(seq_len),
                (model.key_dim + model.output_dim) / 2,
            ),
        )
        has_bias = model.biases in ("attention", "all")
        return self._linear(f"{name}.output", x, model.hidden, has_bias)

    def _mlp(self, name: str, x: Tensor, width: int) -> Tensor:
        model, has_bias = self.model, self.model.biases == "all"
        x = self._linear(f"{name}.up", x, model.up_ratio * width, has_bias)
        word, shape = "bsef"[-len(x.shape) :], (*x.shape[:-1], width)
        x = self.add(f"{name}.act", "activation", f"{word}->{word}", x, shape=shape)
        return self._linear(f"{name}.down", x, model.hidden, has_bias)

    def _experts(self, name: str, x: Tensor) -> Tensor:
        """Each sequence sends every expert as many tokens, as GShard has it."""
        model, (sequences, seq_len, hidden) = self.model, x.shape
        routes = self._linear(f"{name}.router", x, model.experts, model.router_bias)
        each = math.ceil(seq_len * model.top_k / model.experts)
        y = self.add(
            f"{name}.dispatch",
            "copy",
            "b..,b..->b...",
            x,
            routes,
            shape=(sequences, each, model.experts, hidden),
        )
        y = self._mlp(name, y, model.expert_ffn_hidden)
        y = self.add(f"{name}.combine", "sum", "b.eh->b.h", y, shape=x.shape)
        if not (width := model.shared_expert_ffn_hidden):
            return y
        return self._sum(f"{name}.shared", y, self._mlp(f"{name}.shared", x, width))


def _weight(*shape: int) -> Tensor:
    return parameter(shape, VALUE_BYTES)
