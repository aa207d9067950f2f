"""The layout of a record upload: each file's role and column mapping."""

from typing import Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from nearkin.events.readers.cells import TimeUnit
from nearkin.events.readers.limits import MAX_FILES

RecordStandard = Literal["tables", "omop", "meds", "eicu"]
FileRole = Literal["patients", "events", "codes", "standard", "ignore"]

_REQUIRED_FIELDS = {"patients": ["patient"], "events": ["patient", "time", "code"], "codes": ["code"]}


class FileMapping(BaseModel):
    """The role and column mapping of one file. Every field after `kind` is a column name."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    file: str
    role: FileRole = Field(
        description="`standard` is a table that OMOP or MEDS defines; `codes` gives names and groups."
    )
    kind: str | None = Field(None, max_length=40, description="The event kind, such as `drug`, if no column gives one.")
    patient: str | None = None
    time: str | None = None
    kind_column: str | None = None
    code: str | None = None
    name: str | None = None
    value: str | None = None
    result: str | None = Field(None, description="A fallback value column, used where `value` is empty.")
    unit: str | None = None
    cancelled: str | None = Field(None, description="Events with yes, true or 1 in this column are skipped.")
    birth: str | None = Field(None, description="Patients: the date or year of birth.")
    death: str | None = Field(None, description="Patients: the time of death.")
    person: str | None = Field(None, description="Patients: the id shared by several rows of one person.")
    group: str | None = None
    group_name: str | None = None

    def list_columns(self) -> list[str]:
        """Return the names of the file's mapped columns."""
        return list(self.model_dump(exclude={"file", "role", "kind"}, exclude_none=True).values())

    @model_validator(mode="after")
    def _validate_required_fields(self) -> Self:
        if missing_fields := [field for field in _REQUIRED_FIELDS.get(self.role, []) if getattr(self, field) is None]:
            raise ValueError(f"{self.file} holds {self.role}, so choose its column for {' and '.join(missing_fields)}")
        return self


class RecordLayout(BaseModel):
    """The data standard, time unit and file mappings of an upload."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    standard: RecordStandard = "tables"
    clock: TimeUnit = Field("dates", description="Dates, or the unit of offsets such as minutes from admission.")
    files: list[FileMapping] = Field(max_length=MAX_FILES)

    def list_files(self, role: FileRole) -> list[FileMapping]:
        """Return the mappings of the files that have `role`."""
        return [mapping for mapping in self.files if mapping.role == role]
