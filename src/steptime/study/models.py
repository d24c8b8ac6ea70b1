"""The `model` section of a study."""

from pathlib import Path
from typing import Any, ClassVar, Literal, Self

from pydantic import model_validator

from steptime.files.plain import unzipped
from steptime.files.yaml import is_yaml
from steptime.settings.numbers import Count, Index
from steptime.settings.presets import Preset
from steptime.study.hugging_face import read_config

LATENT_KEYS = ["q_rank", "kv_rank", "rope_dim", "value_dim"]
EXPERT_KEYS = ["top_k", "expert_ffn_hidden", "shared_expert_ffn_hidden", "dense_layers"]


class Model(Preset):
    preset_file: ClassVar[str | None] = "models.yaml"

    layers: Count
    hidden: Count
    heads: Count
    ffn_hidden: Count | None = None
    kv_heads: Count | None = None
    head_dim: Count | None = None
    vocab: Count = 51200
    gated_mlp: bool = False
    tied_embeddings: bool = True
    # Left out, these follow GPT, or Llama if the MLP is gated.
    norm: Literal["layer", "rms"] | None = None
    biases: Literal["none", "qkv", "attention", "all"] | None = None
    rotary: bool | None = None
    learned_positions: Index = 0
    qk_norm: bool = False
    sliding_window: Count | None = None

    attention: Literal["mha", "gqa", "mla"] | None = None
    q_rank: Index = 1536  # These four are DeepSeek's; 0 leaves queries uncompressed.
    kv_rank: Count = 512
    rope_dim: Count = 64
    value_dim: Count = 128

    experts: Index = 0
    top_k: Index = 0
    expert_ffn_hidden: Index = 0
    shared_expert_ffn_hidden: Index = 0  # of all of them together
    dense_layers: Index = 0  # before the first with experts
    router_bias: bool = False
    mtp_layers: Index = 0

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.attention != "mla":
            defaults = Model.model_fields
            changed = [
                k for k in LATENT_KEYS if getattr(self, k) != defaults[k].default
            ]
            self.refuse_keys(changed, "unless attention is mla")
        if self.attention in ("mha", "mla") and self.kv_heads not in (None, self.heads):
            raise ValueError(
                f"{self.attention} has as many kv_heads as heads; remove one"
            )
        if self.attention == "gqa" and not self.kv_heads:
            raise ValueError("gqa needs kv_heads; add it")
        if not self.experts:
            given = [key for key in [*EXPERT_KEYS, "router_bias"] if getattr(self, key)]
            self.refuse_keys(given, "without experts")
        if self.top_k > self.experts or self.dense_layers > self.layers:
            raise ValueError("top_k cannot exceed experts, nor dense_layers layers")
        return self

    @classmethod
    def is_file_name(cls, name: str) -> bool:
        path = Path(name)
        return unzipped(path).suffix.lower() == ".json" or is_yaml(path)

    @classmethod
    def read_file(cls, path: Path) -> dict[str, Any]:
        return super().read_file(path) if is_yaml(path) else read_config(path)
