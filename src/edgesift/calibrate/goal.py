"""The objective by which the exits and thresholds of `--speed auto` are chosen."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator


class Goal(BaseModel):
    """By default, the least cost within `max_loss`. One of the last three keys takes its place."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)

    max_loss: Annotated[float, Field(gt=0, le=0.5)] = 0.01
    """The share of all images that may lose a right answer by stopping early."""
    confidence: Annotated[float, Field(ge=0.5, lt=1)] = 0.95
    """The probability that the bound holds."""
    stop: Literal["threshold", "policy"] = "threshold"
    average: bool = True
    """Whether a cascade member may average its logits with those of the members before it."""
    cost: Literal["macs", "time"] = "macs"
    profile: str = ""
    """A file from `bench --profile`. Costs are then that device's microseconds, whatever `cost` says."""
    budget: Annotated[float, Field(gt=0)] | Literal["auto"] = "auto"
    """The mean cost of an image, in millions of multiply-adds or in microseconds."""
    cost_weight: Annotated[float, Field(ge=0, le=1000)] | Literal["auto"] = "auto"
    """α: the error rate that is worth paying to save as much as the last stage costs."""
    min_accuracy: Annotated[float, Field(gt=0, le=1)] | Literal["auto"] = "auto"
    """On validation images."""

    @model_validator(mode="after")
    def _one_objective(self) -> Self:
        if "auto" not in (self.budget, self.cost_weight):
            raise ValueError("give a budget or a cost_weight, not both: the budget sets the weight")
        if self.min_accuracy != "auto" and not self.budget == self.cost_weight == "auto":
            raise ValueError("give a min_accuracy without a budget or a cost_weight")
        return self

    @property
    def bounds_loss(self) -> bool:
        return self.budget == self.cost_weight == self.min_accuracy == "auto"
