"""The imaging section of a cohort's settings."""

from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from nearkin.imaging.file_matching import MODALITY_PATTERN, normalize_modality
from nearkin.imaging.frame import Plane

Modality = Annotated[str, Field(pattern=MODALITY_PATTERN), AfterValidator(normalize_modality)]


class InitialScanView(BaseModel):
    """The slice that patient cards display initially."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    plane: Plane = "axial"
    position: float = Field(0.5, ge=0, le=1, description="Increases towards superior, anterior or right.")
    modality: Modality | None = Field(None, description="Null selects the patient's first modality.")


class ScanSettings(BaseModel):
    """Settings for the display and registration of a cohort's scans, and for feature extraction."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    view: InitialScanView = InitialScanView()
    features: list[Modality] | None = Field(
        None,
        max_length=50,
        description="The modalities whose region means are features. Null means all if the table has no "
        "feature columns, and otherwise none.",
    )
    align: bool = Field(False, description="Align scans to the template. Otherwise they must be in MNI space.")
    atlas: str | None = Field(
        None, pattern="^[0-9a-f]{16}$", description="Set by uploading an atlas. Null is the built-in one."
    )

    def get_feature_modalities(self, modalities: Iterable[str], has_table_features: bool) -> list[str]:
        """Return the sorted subset of `modalities` whose region means are used as features."""
        if self.features is None:
            return [] if has_table_features else sorted(set(modalities))
        return sorted(set(modalities) & set(self.features))

    def get_build_settings(self) -> dict[str, Any]:
        """Return the settings whose change requires a new build, which is all except `view`."""
        return self.model_dump(exclude={"view"})
