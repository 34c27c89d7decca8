"""Saves gated ABMIL for `model: torchscript`. Arguments: FEATURE_WIDTH CLASSES FILE.pt"""

import sys

import torch
from torch import Tensor, nn


class Abmil(nn.Module):
    def __init__(self, dim: int, classes: int, hidden: int = 128) -> None:
        super().__init__()
        self.v, self.u, self.w = nn.Linear(dim, hidden), nn.Linear(dim, hidden), nn.Linear(hidden, 1)
        self.classifier = nn.Linear(dim, classes)

    def attend(self, bag: Tensor) -> Tensor:
        return self.w(self.v(bag).tanh() * self.u(bag).sigmoid()).squeeze(1).softmax(0)

    def forward(self, bag: Tensor) -> tuple[Tensor, Tensor]:
        """From [patches, dim] to the logits and, if you want heatmaps, a weight for each patch."""
        weights = self.attend(bag)
        return self.classifier(weights @ bag), weights

    # Optional: with these two, Slot-Mixup can mix what lies between them.
    @torch.jit.export
    def encode(self, bag: Tensor) -> Tensor:
        return self.attend(bag) @ bag

    @torch.jit.export
    def classify(self, summary: Tensor) -> Tensor:
        return self.classifier(summary)

    # Optional: without it, every seed and fold starts from the weights in the file.
    @torch.jit.export
    def reset_parameters(self) -> None:
        for weight, bias in [
            (self.v.weight, self.v.bias),
            (self.u.weight, self.u.bias),
            (self.w.weight, self.w.bias),
            (self.classifier.weight, self.classifier.bias),
        ]:
            bound = weight.shape[1] ** -0.5
            weight.uniform_(-bound, bound)
            bias.uniform_(-bound, bound)


if __name__ == "__main__":
    torch.jit.save(torch.jit.script(Abmil(int(sys.argv[1]), int(sys.argv[2]))), sys.argv[3])
