"""The optimization step of a video network, and the state that persists between steps."""

from collections.abc import Mapping

import torch
from torch import Tensor, distributed, nn

from vinpaint.errors import JobError
from vinpaint.nn.discriminator import Discriminator
from vinpaint.nn.interface import NetworkOutputs
from vinpaint.nn.network import Network
from vinpaint.nn.vgg16 import VggFeatures
from vinpaint.training import losses
from vinpaint.training.distributed_context import average_over_processes
from vinpaint.training.examples import Example
from vinpaint.training.muon import Muon
from vinpaint.training.perceptual_loss import compute_perceptual_loss
from vinpaint.training.recipes import Recipe, Stage

_ADAM_BETAS = (0.9, 0.99)
_DISCRIMINATOR_ADAM_BETAS = (0.0, 0.99)
_DISCRIMINATOR_LEARNING_RATE = 1e-4
_MAX_GRADIENT_NORM = 1.0
_OPTIMIZER_KEY_PREFIX = "optimiser"
"""A stored key is PREFIX.OPTIMIZER_INDEX.PARAMETER_INDEX.NAME, so the order of both is part of the file format."""


class Trainer:
    """A network, its discriminator and their optimizers, in one process of possibly several.

    `vgg` is required if `recipe.uses_vgg`.
    """

    def __init__(
        self,
        network: Network,
        recipe: Recipe,
        device: torch.device,
        mixed_precision: bool,
        vgg: VggFeatures | None = None,
    ) -> None:
        self._vgg = vgg and vgg.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.network = network.to(device)
        self._discriminator = Discriminator(recipe.discriminator_channels).to(device)
        self._autocast = torch.autocast(device.type, torch.bfloat16, enabled=mixed_precision)
        muon_parameters = [p for p in network.parameters() if p.dim() > 1 and recipe.uses_muon]
        adam_parameters = [p for p in network.parameters() if p.dim() == 1 or not recipe.uses_muon]
        self._network_optimizers: list[torch.optim.Optimizer] = [torch.optim.Adam(adam_parameters, betas=_ADAM_BETAS)]
        if muon_parameters:
            self._network_optimizers.append(Muon(muon_parameters))
        self._discriminator_optimizer = torch.optim.Adam(
            self._discriminator.parameters(), _DISCRIMINATOR_LEARNING_RATE, _DISCRIMINATOR_ADAM_BETAS
        )

    def train_batch(self, batch: Example, stage: Stage, learning_rate: float) -> dict[str, Tensor]:
        """Take one optimization step on `batch`, and return the unweighted losses of `stage`."""
        for name in self.network.stages:
            getattr(self.network, name).requires_grad_(name not in stage.frozen_modules)
        with self._autocast:
            outputs = self.network(batch.inputs, stage.last_module)
        terms = self.compute_losses(outputs, batch)
        if "adversarial" in stage.loss_weights:
            fake_frames = losses.composite_frames(outputs.rough if outputs.frames is None else outputs.frames, batch)
            self._train_discriminator(fake_frames, batch.targets.frames)
            terms["adversarial"] = self._compute_adversarial_loss(fake_frames)
        torch.stack([weight * terms[name] for name, weight in stage.loss_weights.items()]).sum().backward()
        _average_gradients(self.network)
        if not nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM).isfinite():
            raise JobError("training has diverged; the best weights so far are kept. Try a lower --learning-rate")
        for optimizer in self._network_optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            optimizer.step()
            optimizer.zero_grad()
        return {name: terms[name].detach() for name in stage.loss_weights}

    def compute_losses(self, outputs: NetworkOutputs, batch: Example) -> dict[str, Tensor]:
        """Return every loss that is defined for `outputs`, except the adversarial one."""
        terms = losses.compute_losses(outputs, batch, self.network.guided)
        if self._vgg and outputs.frames is not None:
            frames = losses.composite_frames(outputs.frames, batch)
            holes = losses.get_local_holes(batch)
            with self._autocast:
                terms["perceptual"] = compute_perceptual_loss(self._vgg, frames, batch.targets.frames, holes)
        return terms

    def export_state(self) -> dict[str, Tensor]:
        """Return the tensors of both modules and all optimizers, contiguous and on the CPU."""
        tensors = dict(self._combine_modules().state_dict())
        for optimizer_index, optimizer in enumerate(self._list_optimizers()):
            for parameter_index, parameter_state in optimizer.state_dict()["state"].items():
                prefix = f"{_OPTIMIZER_KEY_PREFIX}.{optimizer_index}.{parameter_index}"
                tensors |= {f"{prefix}.{name}": tensor for name, tensor in parameter_state.items()}
        return {key: tensor.detach().cpu().contiguous() for key, tensor in tensors.items()}

    def load_state(self, tensors: Mapping[str, Tensor]) -> None:
        """Restore the state that `export_state` returned."""
        modules = self._combine_modules()
        modules.load_state_dict({key: tensors[key] for key in modules.state_dict()})
        for optimizer_index, optimizer in enumerate(self._list_optimizers()):
            state: dict[int, dict[str, Tensor]] = {}
            for key, tensor in tensors.items():
                if key.startswith(f"{_OPTIMIZER_KEY_PREFIX}.{optimizer_index}."):
                    _, _, parameter_index, name = key.split(".")
                    state.setdefault(int(parameter_index), {})[name] = tensor
            optimizer.load_state_dict({**optimizer.state_dict(), "state": state})

    def _train_discriminator(self, fake_frames: Tensor, real_frames: Tensor) -> None:
        self._discriminator.requires_grad_(True)
        with self._autocast:
            logits = self._discriminator(torch.cat([real_frames, fake_frames.detach()]))
        losses.compute_discriminator_loss(*logits.chunk(2)).backward()
        _average_gradients(self._discriminator)
        self._discriminator_optimizer.step()
        self._discriminator_optimizer.zero_grad()

    def _compute_adversarial_loss(self, fake_frames: Tensor) -> Tensor:
        self._discriminator.requires_grad_(False)
        with self._autocast:
            return losses.compute_generator_loss(self._discriminator(fake_frames))

    def _list_optimizers(self) -> list[torch.optim.Optimizer]:
        return [*self._network_optimizers, self._discriminator_optimizer]

    def _combine_modules(self) -> nn.Module:
        return nn.ModuleDict({"network": self.network, "discriminator": self._discriminator})


def _average_gradients(module: nn.Module) -> None:
    """Average the gradients over all processes. DistributedDataParallel would have to be rebuilt for each stage."""
    if not distributed.is_initialized():
        return
    gradients = [parameter.grad for parameter in module.parameters() if parameter.grad is not None]
    flat_mean = average_over_processes(torch.cat([gradient.flatten() for gradient in gradients]))
    for gradient, mean in zip(gradients, flat_mean.split([gradient.numel() for gradient in gradients]), strict=True):
        gradient.copy_(mean.view_as(gradient))
