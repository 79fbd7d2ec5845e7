"""The training loop and ONNX export that both vision networks share."""

from collections.abc import Callable, Iterator

import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn
from torch.nn import functional

Batch = tuple[Tensor, ...]  # inputs (N, C, H, W), target classes and loss weights

PEAK_LEARNING_RATE = 4e-3
WARM_UP_FRACTION = 0.03  # of the steps
DECAY_FRACTION = 0.7
EAGER_STEP_COUNT = 3  # before CUDA graph capture, so that cuDNN and the optimiser have allocated their state


def select_device() -> torch.device:
    """Return the CUDA device if there is one, and otherwise the CPU."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def fit_network(network: nn.Module, batches: Iterator[Batch], step_count: int) -> Iterator[Tensor]:
    """Train `network` in place on `step_count` equally shaped `batches`, yielding each step's loss."""
    device = select_device()
    network.to(device).to(memory_format=torch.channels_last).train()
    learning_rate = torch.zeros((), device=device)  # a tensor can change after a CUDA graph has captured it
    optimiser = torch.optim.AdamW(
        network.parameters(), learning_rate, weight_decay=0.03, fused=True, capturable=device.type == "cuda"
    )
    has_bfloat16 = _has_bfloat16(device)

    def run_step(batch: Batch) -> Tensor:
        inputs, classes, weights = batch
        optimiser.zero_grad()
        with torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16, cache_enabled=False):
            logits = network(inputs.float().contiguous(memory_format=torch.channels_last))
        loss = (functional.cross_entropy(logits.float(), classes.long(), reduction="none") * weights).mean()
        torch.autograd.backward(loss)
        nn.utils.clip_grad_norm_(network.parameters(), 2.0)
        optimiser.step()
        return loss.detach()

    step_function = _GraphedStep(run_step) if device.type == "cuda" else run_step
    for step, batch in zip(range(step_count), batches, strict=False):
        progress = (step + 0.5) / step_count
        learning_rate.fill_(PEAK_LEARNING_RATE * min(progress / WARM_UP_FRACTION, 1, (1 - progress) / DECAY_FRACTION))
        yield step_function(tuple(part.to(device) for part in batch))


def _has_bfloat16(device: torch.device) -> bool:
    """Without hardware support bfloat16 is emulated, and many times slower than float32."""
    if device.type == "cuda":
        return bool(torch.cuda.is_bf16_supported(including_emulation=False))
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16", "bf16"))


class _GraphedStep:
    """Replays a training step as a CUDA graph, since launching its small kernels takes longer than running them."""

    def __init__(self, run_step: Callable[[Batch], Tensor]) -> None:
        self._run_step = run_step
        self._graph = torch.cuda.CUDAGraph()
        self._static_batch: Batch = ()

    def __call__(self, batch: Batch) -> Tensor:
        if not self._static_batch:
            self._capture_graph(batch)
        for static_part, part in zip(self._static_batch, batch, strict=True):
            static_part.copy_(part)
        self._graph.replay()
        return self._loss

    def _capture_graph(self, batch: Batch) -> None:
        self._static_batch = tuple(part.clone() for part in batch)
        torch.cuda.synchronize()
        torch.backends.cudnn.benchmark = True
        with torch.cuda.stream(torch.cuda.Stream()):  # type: ignore[no-untyped-call]
            for _ in range(EAGER_STEP_COUNT):
                self._run_step(self._static_batch)
        with torch.cuda.graph(self._graph):
            self._loss = self._run_step(self._static_batch)


def export_onnx(network: nn.Module, input_shape: tuple[int, ...]) -> bytes:
    """Move `network` to the CPU and return it as ONNX. Of `input_shape` (C, H, W), H and W are dynamic if possible."""
    network.cpu().to(memory_format=torch.contiguous_format)
    batch = torch.zeros(2, *input_shape)  # the exporter would fix a dimension of size 1
    dynamic_shapes = (dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO),)
    program = torch.onnx.export(
        network.eval(), (batch,), input_names=["input"], dynamic_shapes=dynamic_shapes, opset_version=18, verbose=False
    )
    assert program
    ClearMetadataAndDocStringPass()(program.model)  # its stack traces hold local paths
    return bytes(program.model_proto.SerializeToString())
