"""PhaseNet or NearNet as ONNX. FFTs run between its stages, which are separate subgraphs.

Each stage has the inputs STAGE/planes, STAGE/rows and STAGE/columns, and the output STAGE/tiles.
The weights that run once per bench are initialisers that no node reads.
"""

import onnx
import torch
from onnx.numpy_helper import from_array, to_array
from onnx.utils import Extractor
from torch import Tensor, nn

from phasecast.errors import MethodError, ModelError
from phasecast.networks.near_net import NearNet
from phasecast.networks.phasenet.network import PhaseNet
from phasecast.networks.phasenet.tile_net import TileNet
from phasecast.networks.registry import find_network_spec
from phasecast.onnx_models.model import Model
from phasecast.onnx_models.session import Session
from phasecast.onnx_models.tracing import trace_to_onnx
from phasecast.runtime.device import Device

type StagedNetwork = PhaseNet | NearNet

_INPUTS = ("planes", "rows", "columns")


def _find_stages(network: StagedNetwork) -> dict[str, TileNet]:
    return {name: module for name, module in network.named_modules() if isinstance(module, TileNet)}


class _StageBundle(nn.Module):
    def __init__(self, stages: list[TileNet]) -> None:
        super().__init__()
        self.stages = nn.ModuleList(stages)
        self._stage_list = stages

    def forward(self, inputs: list[Tensor]) -> list[Tensor]:
        return [
            stage_net.apply_layers(*inputs[3 * i : 3 * i + 3])
            for i, stage_net in enumerate(self._stage_list)
        ]


def build_staged_graph(network: StagedNetwork) -> onnx.ModelProto:
    """Trace all stages of `network` into one graph, and add its other weights as initialisers."""
    stages = _find_stages(network)
    examples: dict[str, tuple[int, ...]] = {}
    for name, stage_net in stages.items():
        shapes = (
            (2, stage_net.enter.in_channels, 5 * stage_net.tile, 7 * stage_net.tile),
            (2, stage_net.width, 5, 1),
            (2, stage_net.width, 1, 7),
        )
        examples |= {f"{name}/{port}": shape for port, shape in zip(_INPUTS, shapes, strict=True)}
    graph = trace_to_onnx(
        _StageBundle(list(stages.values())), examples, [f"{name}/tiles" for name in stages]
    )
    graph.graph.initializer.extend(
        from_array(value.numpy(), name)
        for name, value in network.state_dict().items()
        if not name.startswith(tuple(f"{stage}." for stage in stages))
    )
    return graph


def load_staged_network(model: Model, device: Device) -> StagedNetwork:
    """Build the network with the weights of `model`, whose stages run in ONNX Runtime."""
    graph = onnx.load_from_string(model.data)
    try:
        with torch.random.fork_rng(devices=[]):
            network = find_network_spec(model.card.network).build_network(model.card.size).eval()
        assert isinstance(network, PhaseNet | NearNet)
        stages = _find_stages(network)
        extractor = Extractor(graph)
        initialisers = {tensor.name: tensor for tensor in graph.graph.initializer}
        state = {
            name: value if is_in_stage else torch.tensor(to_array(initialisers[name]))
            for name, value in network.state_dict().items()
            if (is_in_stage := name.startswith(tuple(f"{stage}." for stage in stages)))
            or name in initialisers
        }
        network.load_state_dict(state)
        subgraphs = {
            name: extractor.extract_model([f"{name}/{port}" for port in _INPUTS], [f"{name}/tiles"])
            for name in stages
        }
    except (MethodError, LookupError, ValueError, TypeError, RuntimeError) as error:
        raise ModelError(
            f"{model.name} is not a complete export of {model.card.network}. Export it again."
        ) from error
    for name, stage_net in stages.items():
        session = Session(subgraphs[name].SerializeToString(), device, model.name, model.limit_s)
        stage_net.backend = _OnnxStage(session, stage_net, model.name)
    return network


class _OnnxStage:
    def __init__(self, session: Session, stage_net: TileNet, name: str) -> None:
        self._session = session
        self._channel_count = stage_net.leave.out_channels
        self._name = name

    def __call__(self, planes: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
        (tiles,) = self._session(planes, rows, columns)
        expected_shape = len(planes), self._channel_count, rows.shape[2], columns.shape[3]
        if tiles.shape != expected_shape or not tiles.sum().isfinite():
            raise ModelError(f"The output of {self._name} contains NaN or has the wrong shape.")
        return tiles
