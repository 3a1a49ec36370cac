"""The learned parts of the aligner, and the names under which a weights file stores them."""

from dataclasses import dataclass

import torch

from dctgpu.alignment.inputs import InputEncoder
from dctgpu.alignment.network import AlignerNetwork
from dctgpu.alignment.pssm import PssmProbe
from dctgpu.core.mlp import MLP
from dctgpu.core.weights import Tensors, add_prefix, move_tensors, select_by_prefix
from dctgpu.heads.null_model import NullDistribution


@dataclass(frozen=True)
class AlignerModel:
    """All that an aligner's weights file holds."""

    input_encoder: InputEncoder
    network: AlignerNetwork
    pssm_probe: PssmProbe
    null_distribution: NullDistribution  # of the direct scores of `search --align`; on the CPU

    @classmethod
    def from_tensors(cls, tensors: Tensors, device: torch.device) -> "AlignerModel":
        """Wrap the stored `tensors`, which are on the CPU, for inference on `device`."""

        def load_mlp(prefix: str) -> MLP:
            return MLP.from_tensors(move_tensors(select_by_prefix(tensors, prefix), device))

        network = AlignerNetwork(
            linear=load_mlp("linear"),
            mlp=load_mlp("deep"),
            diagonal_amplitudes=tensors["harmonics"].to(device),
            log_logit_scales=tensors["sharpness"].to(device),
            inverse_temperatures=tensors["softening"].to(device),
        )
        return cls(
            load_input_encoder(tensors, device),
            network.requires_grad_(False),
            PssmProbe(load_mlp("preferences"), tensors["preferences.background"].to(device)),
            NullDistribution.from_tensors(select_by_prefix(tensors, "chance")),
        )

    def to_tensors(self) -> Tensors:
        """Return all parameters under their stored names."""
        return {
            **export_input_encoder(self.input_encoder),
            **add_prefix(self.network.linear.to_tensors(), "linear"),
            **add_prefix(self.network.mlp.to_tensors(), "deep"),
            "harmonics": self.network.diagonal_amplitudes,
            "sharpness": self.network.log_logit_scales,
            "softening": self.network.inverse_temperatures,
            **add_prefix(self.pssm_probe.linear.to_tensors(), "preferences"),
            "preferences.background": self.pssm_probe.log_background,
            **add_prefix(self.null_distribution.to_tensors(), "chance"),
        }


def load_input_encoder(tensors: Tensors, device: torch.device) -> InputEncoder:
    """Create the input encoder on `device` from stored `tensors`. Other keys are ignored."""
    return InputEncoder(
        repr_layers=tensors["layers"].tolist(),
        mean=tensors["mean"].to(device),
        components=tensors["axes"].to(device),
    )


def export_input_encoder(encoder: InputEncoder) -> Tensors:
    """Return the parameters of `encoder` under their stored names."""
    return {
        "layers": torch.tensor(encoder.repr_layers),
        "mean": encoder.mean,
        "axes": encoder.components,
    }
