"""Feature distillation (FitNets: Romero and others, 2015), from features cached for each training image."""

from dataclasses import dataclass

from torch import Tensor, nn
from torch.nn import functional

from edgesift.learn.data.loader import Batch
from edgesift.learn.engine.loop import Loss


class FeatureRegressor(nn.Module):
    """A network's logits, and a linear prediction of the teacher's features from its classifier's input."""

    def __init__(self, network: nn.Module, classifier: nn.Module, features: int) -> None:
        super().__init__()
        self.network = network
        self._classifier = [classifier]  # In a list, as it is part of the network already.
        self.regressor = nn.Linear(classifier.get_parameter("weight").shape[1], features)
        for parameter in self.regressor.parameters():
            nn.init.zeros_(parameter)

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        """Only the logits, in evaluation mode."""
        inputs: list[Tensor] = []
        with self._classifier[0].register_forward_pre_hook(lambda _, arguments: inputs.extend(arguments)):
            logits: Tensor = self.network(images)
        return (logits, self.regressor(inputs[0].flatten(1))) if self.training else logits


@dataclass(frozen=True)
class FeatureDistillation:
    """The loss on the labels, plus `weight` × the mean squared error of the predicted features.

    Every augmented view of an image aims at the features of the plain one.
    """

    labels: Loss
    features: Tensor
    weight: float = 4.0

    def __call__(self, outputs: tuple[Tensor, Tensor], batch: Batch) -> Tensor:
        logits, predicted = outputs
        targets = self.features[batch.rows].to(predicted.device).float()
        return self.labels(logits, batch) + self.weight * functional.mse_loss(predicted.float(), targets)
