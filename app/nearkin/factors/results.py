"""The request and result of a factor ranking. The result is stored as JSON, and contains no patient ids."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict, Field

from nearkin.factors.criterion_names import DEFAULT_TOP, CriterionName
from nearkin.factors.settings import ColumnName

MAX_RANKED_FACTORS = 50


class RankingRequest(BaseModel):
    """The parameters of a factor ranking."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    outcome: ColumnName | None = Field(None, description="By default, the cohort's first.")
    criterion: CriterionName = "jmi"
    top: int = Field(DEFAULT_TOP, ge=1, le=MAX_RANKED_FACTORS, description="How many factors to rank.")
    beta: float = Field(1.0, ge=0, le=100, description="β, the weight of redundancy in MIFS.")
    set_aside: bool = Field(
        False, description="Hold out a third of the people, so that a model built on these factors can be evaluated."
    )


class SelectedFeature(BaseModel):
    """A column that a criterion selected, with its score."""

    feature: str = Field(description="The column's name.")
    label: str
    score: float = Field(description="The criterion's value at the step that selected the column.")


class RankedFactor(SelectedFeature):
    """A selected column with its relevance, significance, stability and redundancy."""

    relevance: float = Field(description="Its mutual information with the outcome, in bits.")
    beyond_chance: bool = Field(description="Whether `relevance` passes a G-test at a false discovery rate of 5%.")
    levels: int = Field(description="The level count after binning or pooling, counting missing as a level.")
    stability: list[float] | None = Field(
        description="The fraction of random half-samples that select it among their first 1, 2 ... factors."
    )
    overlaps: list[float] = Field(description="Mutual information with each ranked factor, over the smaller entropy.")


class AucCurve(BaseModel):
    """Cross-validated AUC as a function of the number of factors."""

    auc: list[float] = Field(description="The AUC with the first 1, 2 ... factors.")
    error: list[float] = Field(description="The standard error of each AUC.")


class RankingQuality(BaseModel):
    """Cross-validated AUC of a ridge classifier, with the selection repeated inside each training fold."""

    curves: dict[CriterionName, AucCurve]
    all_columns: float
    enough: int | None = Field(description="The fewest factors within 0.005 of the best AUC, including `all_columns`.")


class FactorRanking(BaseModel):
    """The ranked factors of one outcome, with every criterion's selection and their cross-validated quality."""

    request: RankingRequest
    made_at: datetime
    patients: int = Field(description="The number of patients with a known outcome that were used.")
    enrolled: int = Field(description="How many patients had ever been added to the cohort.")
    columns: int
    outcome_entropy: float = Field(description="In bits. It is the upper bound of any factor's relevance.")
    factors: list[RankedFactor] = Field(description="By the requested criterion, in order of selection.")
    criteria: dict[CriterionName, list[SelectedFeature]]
    quality: RankingQuality | None = Field(description="Null if too few outcomes are known.")
