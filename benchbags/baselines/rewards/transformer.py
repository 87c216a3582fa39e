"""RBT's network: a causal transformer over states and actions, with a bidirectional read-out of step rewards."""

from functools import partial

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.functional import layer_norm, scaled_dot_product_attention

from benchbags.baselines.settings import Settings
from benchbags.errors import BenchbagsError

MAX_POSITIONS = 1_000
Parameters = dict[str, Tensor]


class TransformerSettings(Settings):
    model_width: int = Field(default=256, ge=1, le=4_096)
    layers: int = Field(default=3, ge=1, le=64, description="causal layers")
    heads: int = Field(default=4, ge=1)
    dropout: float = Field(default=0.1, ge=0, lt=1)
    bidirectional: bool = Field(default=True, description="false is the paper's first ablation")


class RewardTransformer:
    """One network per seed. Parameters have the shape (run, ...), and tokens (run, token, feature)."""

    def __init__(
        self, settings: TransformerSettings, state_dim: int, action_dim: int, seeds: list[int], device: str
    ) -> None:
        if settings.model_width % settings.heads:
            raise BenchbagsError(f"model_width={settings.model_width} must be a multiple of heads={settings.heads}.")
        self._settings = settings
        per_run = [_initialize_parameters(settings, state_dim, action_dim, seed) for seed in seeds]
        stacked = {name: torch.stack([run_params[name] for run_params in per_run]) for name in per_run[0]}
        self.parameters = {name: tensor.to(device).requires_grad_() for name, tensor in stacked.items()}
        shape = 2 * settings.layers + 1, 2 * MAX_POSITIONS, settings.model_width
        codes = torch.randint(-(2**31), 2**31, shape, dtype=torch.int32, generator=torch.Generator().manual_seed(0))
        self._dropout_codes = (codes | 1).to(device)

    def __call__(self, runs: slice, states: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        """Predict rewards and next states for (run, window, step, feature) inputs, without dropout."""
        return self.forward({name: tensor[runs] for name, tensor in self.parameters.items()}, states, actions, None)

    def forward(self, params: Parameters, states: Tensor, actions: Tensor, keys: Tensor | None) -> tuple[Tensor, ...]:
        """Predict with the `params` of some runs. `keys` is (run, window), and seeds the dropout masks."""
        _, window_count, steps, _ = states.shape
        linear, norm = partial(_apply_linear, params), partial(_apply_layer_norm, params)
        dropout = partial(self._apply_dropout, keys)
        with torch.autocast("cuda", torch.bfloat16, enabled=states.is_cuda, cache_enabled=False):
            state_tokens = linear("embed_state", states.flatten(1, 2))
            # Both heads read the action token, so it includes its state. Attention would take many updates to learn
            # to find that state in a long window.
            pairs = state_tokens, state_tokens + linear("embed_action", actions.flatten(1, 2))
            x = torch.stack(pairs, 2).unflatten(1, (window_count, steps)) + params["positions"][:, None, :steps, None]
            x = dropout(norm("first_norm", x.flatten(1, 3)), 0)
            for layer in range(self._settings.layers):
                # The last layer needs no outputs for the state tokens.
                outputs = slice(1, None, 2) if layer == self._settings.layers - 1 else slice(None)
                qkv = linear(f"attention_in{layer}", norm(f"attention_norm{layer}", x))
                attended = _apply_causal_attention(qkv, 2 * steps, self._settings.heads)[:, outputs]
                x = x[:, outputs] + dropout(linear(f"attention_out{layer}", attended), 2 * layer + 1)
                hidden = linear(f"mlp_in{layer}", norm(f"mlp_norm{layer}", x)).relu_()
                x = x + dropout(linear(f"mlp_out{layer}", hidden), 2 * layer + 2)
            x = norm("last_norm", x)
            qkv = linear("read_out", x)
            rewards = _apply_bidirectional_attention(qkv, steps) if self._settings.bidirectional else qkv[..., -1]
            return rewards.reshape(states.shape[:3]).float(), linear("predict_state", x).view_as(states).float()

    @torch.no_grad()
    def rescale(self, run_index: int, state_map: tuple[Tensor, Tensor], reward_map: tuple[float, float]) -> None:
        """Adapt one run's first and last layers to a new normalization, so that its predictions stay the same.

        Each map is the (slope, offset) for which old normalized value = slope * new normalized value + offset.
        """
        params = {name: tensor[run_index] for name, tensor in self.parameters.items()}
        slope, offset = (part.to(params["positions"]) for part in state_map)
        params["embed_state.bias"].add_(params["embed_state.weight"] @ offset)
        params["embed_state.weight"].mul_(slope)
        params["predict_state.bias"].sub_(offset).div_(slope)
        params["predict_state.weight"].div_(slope[:, None])
        # Attention weights add up to 1, so an affine map of the values is the same map of the rewards.
        params["read_out.bias"][-1].sub_(reward_map[1]).div_(reward_map[0])
        params["read_out.weight"][-1].div_(reward_map[0])

    def _apply_dropout(self, keys: Tensor | None, x: Tensor, mask_index: int) -> Tensor:
        """Apply dropout without an RNG: fixed random int32 codes times a window's random key overflow to new noise."""
        if keys is None or not self._settings.dropout:
            return x
        noise = self._dropout_codes[mask_index, : x.shape[1] // keys.shape[1]] * (keys[..., None, None] | 1)
        return x * (noise.view_as(x) >= int(self._settings.dropout * 2**32) - 2**31) / (1 - self._settings.dropout)


def _apply_causal_attention(qkv: Tensor, token_count: int, head_count: int) -> Tensor:
    q, k, v = qkv.view(-1, token_count, 3, head_count, qkv.shape[2] // 3 // head_count).permute(2, 0, 3, 1, 4)
    return scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).reshape(*qkv.shape[:2], -1)


def _apply_bidirectional_attention(qkv: Tensor, steps: int) -> Tensor:
    q, k, v = qkv.view(-1, 1, steps, qkv.shape[2]).split(qkv.shape[2] // 2, 3)
    # The fused kernels require values as wide as the keys.
    return scaled_dot_product_attention(q.contiguous(), k.contiguous(), v.expand_as(k).contiguous())[..., 0]


def _apply_linear(params: Parameters, name: str, x: Tensor) -> Tensor:
    weight, bias = params[f"{name}.weight"], params[f"{name}.bias"]
    # cuBLAS splits the long sum in a weight's gradient among the multiprocessors only in an unbatched product.
    return nn.functional.linear(x, weight[0], bias[0]) if len(x) == 1 else torch.baddbmm(bias[:, None], x, weight.mT)


def _apply_layer_norm(params: Parameters, name: str, x: Tensor) -> Tensor:
    # The fused kernel cannot take a weight per run, and on a CPU it is slower without one than with a neutral one.
    normalized = layer_norm(x, x.shape[2:], x.new_ones(x.shape[2]), x.new_zeros(x.shape[2]))
    return torch.addcmul(params[f"{name}.bias"][:, None], normalized, params[f"{name}.weight"][:, None])


def _initialize_parameters(settings: TransformerSettings, state_dim: int, action_dim: int, seed: int) -> Parameters:
    width = settings.model_width
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        modules = nn.ModuleDict({"embed_state": nn.Linear(state_dim, width)})
        modules["embed_action"] = nn.Linear(action_dim, width)
        # Ten times GPT-2's scale, so that attention can identify the neighboring steps by position.
        positions = 0.2 * torch.randn(MAX_POSITIONS, width)
        modules["first_norm"] = nn.LayerNorm(width)
        for layer in range(settings.layers):
            modules[f"attention_norm{layer}"] = nn.LayerNorm(width)
            modules[f"attention_in{layer}"] = nn.Linear(width, 3 * width)
            modules[f"attention_out{layer}"] = nn.Linear(width, width)
            modules[f"mlp_norm{layer}"] = nn.LayerNorm(width)
            modules[f"mlp_in{layer}"] = nn.Linear(width, 4 * width)
            modules[f"mlp_out{layer}"] = nn.Linear(4 * width, width)
        modules["last_norm"] = nn.LayerNorm(width)
        modules["read_out"] = nn.Linear(width, 2 * width + 1)  # a query, a key and a scalar value
        modules["predict_state"] = nn.Linear(width, state_dim)
    # Initially each step attends to itself, with the value 0. The bag loss has no gradient for noise that cancels
    # within a bag, so random initial values would persist.
    read_out = torch.cat((torch.eye(width), torch.eye(width), torch.zeros(1, width)))
    identity = {"read_out.weight": read_out, "read_out.bias": torch.zeros(len(read_out))}
    return {"positions": positions} | modules.state_dict() | identity
