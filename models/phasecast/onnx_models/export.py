"""Export of a network as a single ONNX file."""

import json
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx.numpy_helper import from_array, to_array
from torch import nn

from phasecast.io.files import require_suffix, write_atomically
from phasecast.networks.loading import load_trained_network
from phasecast.networks.model_card import CARD_METADATA_KEY, ModelCard
from phasecast.networks.near_net import NearNet
from phasecast.networks.phasenet.network import PhaseNet
from phasecast.onnx_models.phasenet_stages import build_staged_graph
from phasecast.onnx_models.tracing import trace_to_onnx


def export(source: str | Path, output: str | Path) -> None:
    """Write the ONNX file of a pretrained network, by name, or of weights that `train` wrote."""
    write_atomically(require_suffix(output, ".onnx", "an ONNX model"), export_to_bytes(source))


def export_to_bytes(source: str | Path) -> bytes:
    """Return the ONNX bytes of a pretrained network, by name, or of a weights file."""
    return serialise_network(*load_trained_network(source))


def serialise_network(network: nn.Module, card: ModelCard) -> bytes:
    """Serialise `network` as ONNX, with `card` in the metadata."""
    network = network.cpu().to(memory_format=torch.contiguous_format)
    if isinstance(network, PhaseNet | NearNet):
        graph = build_staged_graph(network)
    elif card.mask:
        rows, columns = card.get_mask_array().shape
        graph = trace_to_onnx(network, {"signal": (2, columns - rows + 1)}, ["logits"])
    elif card.kind == "cloud":
        graph = trace_to_onnx(network, {"point": (2, 3)}, ["made real,imaginary"])
    else:
        first_convolution = next(
            module for module in network.modules() if isinstance(module, nn.Conv2d)
        )
        channel_count = card.planes or first_convolution.in_channels
        example = {",".join(card.inputs): (2, channel_count, 5 * card.multiple, 7 * card.multiple)}
        graph = trace_to_onnx(network, example, ["made " + ",".join(card.outputs)])
    if not card.is_staged:
        _compress_to_float16(graph.graph)
    onnx.helper.set_model_props(graph, {CARD_METADATA_KEY: json.dumps(card.to_dict())})
    return graph.SerializeToString()


def _compress_to_float16(graph: onnx.GraphProto) -> None:
    """Store each large tensor as float16 where that is lossless. The runtime casts it once."""
    for tensor in graph.initializer:
        values = to_array(tensor)
        name = tensor.name
        is_large = values.dtype == np.float32 and values.size > 1024 and values.any()
        if is_large and np.array_equal(half := values.astype(np.float16), values):
            tensor.CopyFrom(from_array(half, f"{name}/half"))
            cast = onnx.helper.make_node("Cast", [tensor.name], [name], to=onnx.TensorProto.FLOAT)
            graph.node.insert(0, cast)
