"""What a swapped module runs. Each function asks whether its op serves the call, and else takes the library's way.

The questions are asked at each call, since adapters and hooks may come after the swap.
"""

from collections.abc import Collection
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from transformers.activations import SiLUActivation
from transformers.loss.loss_utils import ForCausalLMLoss
from transformers.modeling_outputs import CausalLMOutputWithPast
from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS
from transformers.models.llama import modeling_llama as llama

from examples.llama import ops

WIDEST_HEAD = 256  # that the attention spec takes


def can_skip(module: nn.Module, *kinds: type) -> bool:
    """Whether a call of the module would do no more than one of these classes does, so that an op may stand in."""
    hooks = module._forward_pre_hooks, module._forward_hooks, module._backward_pre_hooks, module._backward_hooks
    return type(module) in kinds and "forward" not in vars(module) and not any(hooks)


def is_product(module: Any) -> bool:
    return can_skip(module, nn.Linear) and module.bias is None and type(module.weight) is nn.Parameter


def norm(module: Any, hidden_states: Tensor) -> Any:
    return ops.rms_norm(hidden_states, module.weight, eps=module.variance_epsilon)


def layer(module: Any, hidden_states: Tensor, **context: Any) -> Any:
    attended, _ = module.self_attn(hidden_states=module.input_layernorm(hidden_states), **context)
    middle = module.post_attention_layernorm
    if not can_skip(middle, llama.LlamaRMSNorm):
        normed = middle(stream := hidden_states + attended)
    elif attended.dtype != hidden_states.dtype:  # under autocast the stream is the wider
        normed = norm(middle, stream := hidden_states + attended)
    else:
        normed, stream = ops.add_rms_norm(attended, hidden_states, middle.weight, eps=middle.variance_epsilon)
    return stream + module.mlp(normed)


def mlp(module: Any, swaps: Collection[str], x: Tensor) -> Any:
    gate, up = module.gate_proj, module.up_proj
    if can_skip(module.act_fn, nn.SiLU, SiLUActivation):
        if "projections" in swaps and is_product(gate) and is_product(up):
            return module.down_proj(ops.gated_projections(x, gate.weight, up.weight))
        if "gate" in swaps:
            return module.down_proj(ops.silu_gate(gate(x), up(x)))
    return llama.LlamaMLP.forward(module, x)


def attention(
    module: Any,
    swaps: Collection[str],
    hidden_states: Tensor,
    position_embeddings: tuple[Tensor, Tensor],
    attention_mask: Any = None,
    past_key_values: Any = None,
    **options: Any,
) -> tuple[Tensor, Tensor | None]:
    projections = module.q_proj, module.k_proj, module.v_proj
    q, k, v = (each(hidden_states).unflatten(-1, (-1, module.head_dim)).transpose(1, 2) for each in projections)
    if "rope" in swaps and not any(table.requires_grad for table in position_embeddings):
        q, k = ops.rotate(q, *position_embeddings), ops.rotate(k, *position_embeddings)
    else:
        q, k = llama.apply_rotary_pos_emb(q, k, *position_embeddings)
    if past_key_values is not None:
        k, v = past_key_values.update(k, v, module.layer_idx)

    backend, dropout = module.config._attn_implementation, module.attention_dropout * module.training
    # Only for "sdpa" does a missing mask rule out padding and packed sequences.
    is_unmasked = backend == "sdpa" and attention_mask is None and options.get("position_bias") is None
    is_causal = module.is_causal and options.get("is_causal") in (None, True) and q.shape[2] == k.shape[2]
    if "attention" in swaps and is_unmasked and is_causal and not dropout and module.head_dim <= WIDEST_HEAD:
        mixed, weights = ops.attention(q, k, v, causal=True, scale=module.scaling).transpose(1, 2), None
    else:
        theirs = ALL_ATTENTION_FUNCTIONS.get_interface(backend, llama.eager_attention_forward)
        mixed, weights = theirs(module, q, k, v, attention_mask, dropout=dropout, scaling=module.scaling, **options)
    return module.o_proj(mixed.flatten(2)), weights


def language_model(
    model: Any,
    input_ids: Tensor | None = None,
    attention_mask: Tensor | None = None,
    position_ids: Tensor | None = None,
    past_key_values: Any = None,
    inputs_embeds: Tensor | None = None,
    labels: Tensor | None = None,
    use_cache: bool | None = None,
    logits_to_keep: int | Tensor = 0,
    **options: Any,
) -> Any:
    """The arguments are spelled out since `generate` and `Trainer` read the signature."""
    options |= {"input_ids": input_ids, "inputs_embeds": inputs_embeds, "position_ids": position_ids}
    options |= {"attention_mask": attention_mask, "past_key_values": past_key_values, "use_cache": use_cache}
    is_usual = model.loss_function is ForCausalLMLoss and is_product(model.lm_head)
    keeps_all = isinstance(logits_to_keep, int) and logits_to_keep == 0
    if labels is None or not (model.training and is_usual and keeps_all):
        return llama.LlamaForCausalLM.forward(model, labels=labels, logits_to_keep=logits_to_keep, **options)

    as_dict = options.pop("return_dict", None)
    body = model.model(**options, return_dict=True)
    ignored, count = options.get("ignore_index", -100), options.get("num_items_in_batch")
    if (following := options.get("shift_labels")) is None:
        following = F.pad(labels[..., 1:], (0, 1), value=ignored)
    reduction = "mean" if count is None else "sum"
    loss = ops.token_loss(body.last_hidden_state, model.lm_head.weight, following, ignored, reduction)
    if count is not None:
        loss = loss / (count.to(loss.device) if isinstance(count, Tensor) else count)
    result = CausalLMOutputWithPast(
        loss=loss, past_key_values=body.past_key_values, hidden_states=body.hidden_states, attentions=body.attentions
    )
    return result if (model.config.return_dict if as_dict is None else as_dict) else result.to_tuple()
