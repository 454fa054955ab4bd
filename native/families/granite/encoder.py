"""The encoder's graph. A pass over a whole turn is a live step with no state."""

from earful.native.backends import layers
from earful.native.backends.graph import Graph, Tensor
from earful.native.families.granite.config import Encoder


def attention_state(config: Encoder) -> int:
    return 2 * config.context_size * config.attention_width


def block_state(config: Encoder) -> int:
    """Floats of state per block: keys and values, then the convolution's past."""
    return attention_state(config) + config.conv_kernel_size // 2 * config.conv_width


def build(graph: Graph, config: Encoder, blocks: range, blank: int, drafts: bool = False) -> None:
    """Outputs the hidden state after `blocks`.

    After the last block, or with `drafts` after the lower half, also the best tokens, the best but `blank`, the logits.
    """
    if blocks.start == 0:
        x = layers.float_linear(graph, graph.input(4 * config.num_mel_bins, config.rate(0)), "input")
    else:
        x = graph.input(config.hidden_size, config.rate(blocks.start))
    build_from(graph, x, config, blocks, blank, drafts)


def build_from(graph: Graph, x: Tensor, config: Encoder, blocks: range, blank: int, drafts: bool) -> None:
    for block in blocks:
        x = _block(graph, config, x, block)
        if block + 1 == config.lower_half:
            logits = layers.linear(graph, x, "head")
            x = layers.linear(graph, logits, "feedback", softmax=True, residual=x)
    graph.output(x)
    if blocks.stop == config.num_hidden_layers:
        _read(graph, layers.linear(graph, x, "head"), blank)
    elif drafts:
        _read(graph, logits, blank)


def _read(graph: Graph, logits: Tensor, blank: int) -> None:
    graph.output(layers.best(graph, logits))
    graph.output(layers.best(graph, logits, besides=blank))
    graph.output(logits)


def _block(graph: Graph, config: Encoder, x: Tensor, block: int) -> Tensor:
    x = _feed_forward(graph, x, f"{block}.ff1")
    x = _attention(graph, config, x, block)
    x = _convolution(graph, config, x, block)
    x = _feed_forward(graph, x, f"{block}.ff2")
    return layers.layer_norm(graph, x, f"{block}.out.norm")


def _feed_forward(graph: Graph, x: Tensor, name: str) -> Tensor:
    inner = layers.linear(graph, x, f"{name}.up", norm=f"{name}.norm", activation="silu")
    return layers.linear(graph, inner, f"{name}.down", residual=x)


def _attention(graph: Graph, config: Encoder, x: Tensor, block: int) -> Tensor:
    name, heads, offset = f"{block}.attention", config.num_attention_heads, block * block_state(config)
    qkv = layers.linear(graph, x, f"{name}.qkv", norm=f"{name}.norm")
    mixed = layers.block_attention(graph, qkv, name, heads=heads, context=config.context_size, state_offset=offset)
    return layers.linear(graph, mixed, f"{name}.out", residual=x)


def _convolution(graph: Graph, config: Encoder, x: Tensor, block: int) -> Tensor:
    name, offset = f"{block}.conv", block * block_state(config) + attention_state(config)
    taps, stride = config.conv_kernel_size, 2 if block in config.subsample_layers else 1
    inner = layers.linear(graph, x, f"{name}.up", norm=f"{name}.norm", activation="glu")
    inner = layers.depthwise_silu(graph, inner, f"{name}.depthwise", taps=taps, stride=stride, state_offset=offset)
    return layers.linear(graph, inner, f"{name}.down", residual=layers.mean_of_pairs(graph, x) if stride == 2 else x)
