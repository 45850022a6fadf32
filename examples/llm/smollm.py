"""SmolLM2-135M-Instruct in plain JAX, as a system for `compare_llms`."""

import functools
import json
import zlib
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.flax import load_file
from tokenizers import Tokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHAT = "<|im_start|>user\n{}<|im_end|>\n<|im_start|>assistant\n"
PROMPT_TOKENS = 32  # Prompts are padded to a multiple of this, so that few shapes are compiled.


class SmolLM:
    """Answers each input, put into `prompt`, with up to `new_tokens` sampled tokens."""

    def __init__(self, prompt: str, temperature: float = 0.3, new_tokens: int = 10):
        self.prompt = prompt
        config = json.loads(Path(hf_hub_download(MODEL, "config.json")).read_text())
        tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        self.tokenizer = tokenizer.compile()
        self.end = config["eos_token_id"]
        weights = load_file(hf_hub_download(MODEL, "model.safetensors"))
        self.weights = stacked(weights, config["num_hidden_layers"])
        self.generate = jax.jit(functools.partial(generate, config, temperature, new_tokens))

    def __call__(self, inputs, seed):
        prompts = [self.tokenizer.encode(CHAT.format(self.prompt.format(x))).ids for x in inputs]
        width = -(-max(map(len, prompts)) // PROMPT_TOKENS) * PROMPT_TOKENS
        padding = np.array([width - len(prompt) for prompt in prompts])
        tokens = np.array([[0] * pad + ids for pad, ids in zip(padding, prompts, strict=True)])
        # A key for each input, so that an output does not depend on the rest of its batch.
        marks = np.array([zlib.crc32(text.encode()) for text in inputs], np.uint32)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), marks)
        rows = self.generate(self.weights, tokens, padding, keys).tolist()
        return [self.tokenizer.decode(row[: [*row, self.end].index(self.end)]) for row in rows]


def stacked(weights, depth):
    """The embedding, the last norm, and each kind of a layer's weights stacked for a scan."""
    kinds = [name.removeprefix("model.layers.0.") for name in weights if ".layers.0." in name]
    layers = {
        kind.split(".")[-2]: jnp.stack([weights[f"model.layers.{n}.{kind}"] for n in range(depth)])
        for kind in kinds
    }
    tree = weights["model.embed_tokens.weight"], weights["model.norm.weight"], layers
    return jax.tree.map(lambda array: array.astype(jnp.float32), tree)


def forward(config, weights, tokens, start, padding, cache):
    """The logits after `tokens`, which stand from `start` on, and the cache with them in it."""
    embedding, last_norm, layers = weights
    size = config["hidden_size"] // config["num_attention_heads"]
    places, slots = start + jnp.arange(tokens.shape[1]), jnp.arange(cache[0].shape[2])
    visible = (slots <= places[:, None]) & (slots >= padding[:, None, None, None])
    angles = places[:, None, None] * config["rope_theta"] ** (-jnp.arange(0, size, 2) / size)

    def norm(x, scale):
        return x * scale * jax.lax.rsqrt((x**2).mean(-1, keepdims=True) + config["rms_norm_eps"])

    def rotated(x):
        (a, b), cos, sin = jnp.split(x, 2, axis=-1), jnp.cos(angles), jnp.sin(angles)
        return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], axis=-1)

    def layer(x, own):
        w, (keys, values) = own
        h = norm(x, w["input_layernorm"])
        q, k, v = ((h @ w[f"{n}_proj"].T).reshape(*tokens.shape, -1, size) for n in "qkv")
        keys = jax.lax.dynamic_update_slice_in_dim(keys, rotated(k), start, axis=1)
        values = jax.lax.dynamic_update_slice_in_dim(values, v, start, axis=1)
        attended = jax.nn.dot_product_attention(rotated(q), keys, values, mask=visible)
        x += attended.reshape(x.shape) @ w["o_proj"].T
        h = norm(x, w["post_attention_layernorm"])
        x += (jax.nn.silu(h @ w["gate_proj"].T) * (h @ w["up_proj"].T)) @ w["down_proj"].T
        return x, (keys, values)

    x, cache = jax.lax.scan(layer, embedding[tokens], (layers, cache))
    return norm(x[:, -1], last_norm) @ embedding.T, cache


def generate(config, temperature, new_tokens, weights, tokens, padding, keys):
    """Batch × `new_tokens`, sampled after the left-padded `tokens`."""
    batch, width = tokens.shape
    size = config["hidden_size"] // config["num_attention_heads"]
    heads = config["num_key_value_heads"]
    empty = jnp.zeros((config["num_hidden_layers"], batch, width + new_tokens, heads, size))

    def step(state, count):
        logits, cache = state
        own = jax.vmap(jax.random.fold_in, (0, None))(keys, count)
        token = jax.vmap(jax.random.categorical)(own, logits / temperature)
        return forward(config, weights, token[:, None], width + count, padding, cache), token

    state = forward(config, weights, tokens, 0, padding, (empty, empty))
    return jax.lax.scan(step, state, jnp.arange(new_tokens))[1].T
