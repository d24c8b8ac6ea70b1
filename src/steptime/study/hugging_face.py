"""Reading a Hugging Face config.json as a model's keys."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from steptime.files.plain import read_text
from steptime.files.versions import cached_reader

Config = dict[str, Any]

# Each key of a config, when it is set, asks for something that is not modelled.
UNMODELLED = {
    "vision_config": "a vision tower",
    "audio_config": "an audio tower",
    "is_encoder_decoder": "an encoder",
    "add_cross_attention": "cross-attention",
    "index_topk": "sparse attention",
    "attention_chunk_size": "chunked attention",
    "linear_num_key_heads": "linear attention",
    "state_size": "state-space layers",
    "mamba_d_state": "state-space layers",
    "hidden_size_per_layer_input": "per-layer embeddings",
}


@cached_reader
def read_config(path: Path) -> Config:
    try:
        config = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"{path} is not JSON ({error}); download it again") from None
    if not isinstance(config, dict) or "model_type" not in config:
        raise ValueError(f"{path} has no model_type; give a model's config.json")
    config = {key: value for key, value in config.items() if value is not None}
    kind = str(config.get("model_type")).lower()
    mend = "describe it as a mapping instead"
    try:
        if features := _unmodelled(config):
            raise ValueError(
                f"{path} has {' and '.join(features)}, which steptime cannot model; "
                f"to time the nearest model that it can, {mend}"
            )
        if kind not in FAMILIES:
            raise ValueError(
                f"{path} has the model_type {kind!r}, which is none of "
                f"{', '.join(FAMILIES)}; if it is a plain transformer, {mend}"
            )
        return FAMILIES[kind](config)
    except KeyError as error:
        raise ValueError(f"{path} lacks the key {error}; add it") from None
    except (TypeError, AttributeError) as error:
        raise ValueError(f"{path} has a value of the wrong type ({error})") from None


def _unmodelled(config: Config) -> list[str]:
    features = [feature for key, feature in UNMODELLED.items() if config.get(key)]
    text = config | config.get("text_config", {})
    layers = text.get("num_hidden_layers", 0)
    is_partly_windowed = text.get("use_sliding_window") and (
        0 < text.get("max_window_layers", 0) < layers
    )
    if len(set(text.get("layer_types", []))) > 1 or is_partly_windowed:
        features.append("layers with different kinds of attention")
    dense = sorted(text.get("mlp_only_layers", []))
    steps = {text.get("decoder_sparse_step", 1), text.get("moe_layer_freq", 1)}
    if steps != {1} or dense != list(range(len(dense))):
        features.append("dense layers between those with experts")
    return features


def _gpt2(config: Config) -> Config:
    return {
        "layers": config["n_layer"],
        "hidden": config["n_embd"],
        "heads": config["n_head"],
        "ffn_hidden": config.get("n_inner"),
        "vocab": config["vocab_size"],
        "learned_positions": config["n_positions"],
        "tied_embeddings": config.get("tie_word_embeddings", True),
    }


def _llama(config: Config) -> Config:
    biases = "attention" if config.get("attention_bias") else "none"
    return {
        "layers": config["num_hidden_layers"],
        "hidden": config["hidden_size"],
        "heads": config["num_attention_heads"],
        "ffn_hidden": config["intermediate_size"],
        "kv_heads": config.get("num_key_value_heads"),
        "head_dim": config.get("head_dim"),
        "vocab": config["vocab_size"],
        "gated_mlp": True,
        "tied_embeddings": config.get("tie_word_embeddings", False),
        "biases": "all" if config.get("mlp_bias") else biases,
    }


def _mistral(config: Config) -> Config:
    return _llama(config) | {"sliding_window": config.get("sliding_window")}


def _mixtral(config: Config) -> Config:
    experts, top_k = config["num_local_experts"], config["num_experts_per_tok"]
    return _mistral(config) | {"experts": experts, "top_k": top_k}


def _qwen(config: Config) -> Config:
    is_windowed = config.get("use_sliding_window") and not config.get(
        "max_window_layers"
    )
    keys = _mistral(config) if is_windowed else _llama(config)
    is_third = config["model_type"].lower().startswith("qwen3")
    return keys | ({"qk_norm": True} if is_third else {"biases": "qkv"})


def _qwen_moe(config: Config) -> Config:
    return _qwen(config) | {
        "experts": config["num_experts"],
        "top_k": config["num_experts_per_tok"],
        "expert_ffn_hidden": config["moe_intermediate_size"],
        "shared_expert_ffn_hidden": config.get("shared_expert_intermediate_size"),
        "dense_layers": len(config.get("mlp_only_layers", [])),
    }


def _deepseek(config: Config) -> Config:
    width = config["moe_intermediate_size"]
    return _llama(config) | {
        "attention": "mla",
        "head_dim": config["qk_nope_head_dim"],
        "rope_dim": config["qk_rope_head_dim"],
        "value_dim": config["v_head_dim"],
        "q_rank": config.get("q_lora_rank", 0),
        "kv_rank": config["kv_lora_rank"],
        "experts": config["n_routed_experts"],
        "top_k": config["num_experts_per_tok"],
        "expert_ffn_hidden": width,
        "shared_expert_ffn_hidden": width * int(config.get("n_shared_experts", 0)),
        "dense_layers": config.get("first_k_dense_replace"),
        "router_bias": config.get("topk_method", "noaux_tc") == "noaux_tc",
        "mtp_layers": config.get("num_nextn_predict_layers"),
    }


FAMILIES: dict[str, Callable[[Config], Config]] = {
    "gpt2": _gpt2,
    "llama": _llama,
    "mistral": _mistral,
    "mixtral": _mixtral,
    "qwen2": _qwen,
    "qwen3": _qwen,
    "qwen2_moe": _qwen_moe,
    "qwen3_moe": _qwen_moe,
    "deepseek_v2": _deepseek,
    "deepseek_v3": _deepseek,
    "kimi_k2": _deepseek,
}
