"""The model's hyperparameters, which an admin can set for each cohort."""

from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

MAX_NEIGHBORS = 20  # bounds k, and so the number of patients in one question


class ModelOptions(BaseModel):
    """The method and its hyperparameters."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    method: Literal["full", "paper"] = "full"
    neighbors: int = Field(8, ge=2, le=MAX_NEIGHBORS, description="k, the number of neighbours of each patient.")
    spread: float | None = Field(None, ge=0.01, le=0.999, description="λ, the propagation factor. Estimated if null.")
    cover_weights: Literal["connectivity", "uniform"] = Field(
        "connectivity", description="The weight of a neighbourhood's cover count under the paper's method."
    )
    seed: int = Field(0, ge=0, lt=2**31)
