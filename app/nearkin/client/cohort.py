"""`Cohort`: the risks, questions and versions of one cohort on a server."""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from nearkin.client import payloads
from nearkin.client.errors import BuildFailedError, ClientTimeoutError, InvalidRequestError
from nearkin.client.transport import Transport
from nearkin.core.errors import InputError
from nearkin.pipeline import frames
from nearkin.pipeline.frames import DataFrame, FrameLibrary
from nearkin.pipeline.tiers import validate_tiers
from nearkin.tables.schema.normalization import ColumnNameResolver

DEFAULT_BUILD_TIMEOUT_SECONDS = 3600
_MIN_POLL_INTERVAL_SECONDS, _MAX_POLL_INTERVAL_SECONDS = 0.05, 2


@dataclass(frozen=True)
class CohortQuestion:
    """A request to order `neighbor_ids` by their similarity to `patient_id`. A clinician gets aliases as ids.

    `cards` has the values that a doctor would see: a row for the patient, and then one for each neighbor.
    """

    id: str
    patient_id: str
    neighbor_ids: list[str]
    data_version: int
    cards: DataFrame = field(repr=False, compare=False)


class Cohort:
    """A cohort on a server, as returned by `Client`. Every method makes a request.

    Attributes:
        id: The cohort's id.
        name: Its name.
        notices: What the server guessed, excluded or doubted in the upload. Only `create_cohort` sets it.
    """

    def __init__(
        self,
        transport: Transport,
        summary: dict[str, Any],
        requested_library: FrameLibrary | None,
        default_library: FrameLibrary,
    ) -> None:
        self.id: str = summary["id"]
        self.name: str = summary["name"]
        self.notices: list[str] = summary.get("notices", [])
        self._transport, self._path = transport, f"/cohorts/{self.id}"
        self._requested_library, self._frame_library = requested_library, requested_library or default_library

    def get_summary(self) -> dict[str, Any]:
        """Return the JSON of `GET /cohorts/{id}`, which includes `status`, `patients` and `model_version`."""
        return dict(self._transport.send_request("GET", self._path))

    def wait_for_build(self, timeout_seconds: float = DEFAULT_BUILD_TIMEOUT_SECONDS) -> None:
        """Wait until no build is pending. Raise BuildFailedError if the last one failed, or ClientTimeoutError."""
        deadline, interval_seconds = time.monotonic() + timeout_seconds, _MIN_POLL_INTERVAL_SECONDS
        while (summary := self.get_summary())["progress"] is not None or summary["status"] == "building":
            if (remaining_seconds := deadline - time.monotonic()) <= 0:
                raise ClientTimeoutError(
                    f"Cohort {self.id!r} was not built within {timeout_seconds:g} seconds. The build continues: "
                    f"call client.get_cohort({self.id!r}).wait_for_build()."
                )
            time.sleep(min(interval_seconds, remaining_seconds))
            interval_seconds = min(1.5 * interval_seconds, _MAX_POLL_INTERVAL_SECONDS)
        if summary["error"] is not None:
            raise BuildFailedError(f"The build of cohort {self.id!r} failed: {summary['error']}", self.id)

    def get_risks(self, *, version: int | None = None) -> DataFrame:
        """Return the columns of the risks CSV, with a row for each level of each outcome of each patient.

        `version` defaults to the one that the server serves to this account.
        """
        # JSON, because the CSV escapes any id or level that a spreadsheet would take for a formula.
        patients = self._send_versioned_request("GET", "/risks", version)["patients"]
        risks = payloads.build_risk_frame([patient["patient_id"] for patient in patients], patients, has_flags=False)
        return frames.export_frame(risks, self._frame_library)

    def score_patients(self, frame: DataFrame, *, version: int | None = None) -> DataFrame:
        """Return the risks of new patients as `get_risks` does, with the additional column `flags`.

        Ids come from the cohort's id column, else from the pandas index, else they are row numbers from 0. A large
        `frame` is sent in batches; pass `version` so that an answer between two batches cannot change the model.
        """
        patients = frames.convert_frame(frame)
        id_column = self._send_versioned_request("GET", "/schema", version)["id_column"]
        row_count = len(frame)
        try:
            ids = patients.drop_in_place(ColumnNameResolver(patients.columns).resolve_name(id_column))
        except InputError:
            has_index = frames.is_pandas(frame) and frame.index.nlevels == 1
            ids = frames.convert_column(frame.index if has_index else np.arange(row_count), "index")
        id_texts = frames.format_cells(ids).to_list()

        batches = [payloads.build_risk_frame([], [], has_flags=True)]
        for start, body in payloads.iter_scoring_bodies(patients, row_count):
            try:
                results = self._send_versioned_request(
                    "POST", "/score", version, content=body, headers={"Content-Type": "application/json"}
                )["results"]
            except InvalidRequestError as error:
                error.add_note(f"Patient 1 of this request is the row at position {start} of the data frame.")
                raise
            batches.append(payloads.build_risk_frame(id_texts[start : start + len(results)], results, has_flags=True))
        return frames.export_frame(pl.concat(batches), self._requested_library or frames.get_frame_library(frame))

    def select_question(self) -> CohortQuestion | None:
        """Return the account's oldest unanswered question or a new one, or None if no question is available."""
        if (question := self._transport.send_request("POST", f"{self._path}/questions/next")) is None:
            return None
        return CohortQuestion(
            id=question["id"],
            patient_id=question["patient"]["id"],
            neighbor_ids=[neighbor["id"] for neighbor in question["neighbors"]],
            data_version=question["data_version"],
            cards=frames.export_frame(payloads.build_card_frame(question), self._frame_library),
        )

    def add_answer(self, question: CohortQuestion, tiers: Iterable[Iterable[str]]) -> int:
        """Store an answer, replacing any earlier one to `question`, and return the model version that includes it.

        `tiers` lists neighbor ids, most similar first. Ids in one tier are tied, and an omitted id is not judged.
        """
        answer = {"tiers": validate_tiers(tiers, question.neighbor_ids), "data_version": question.data_version}
        return int(
            self._transport.send_request("PUT", f"/questions/{question.id}/answer", json=answer)["model_version"]
        )

    def skip_question(self, question: CohortQuestion, reason: str | None = None) -> None:
        """Skip `question`. The account is not asked it again."""
        self._transport.send_request("POST", f"/questions/{question.id}/skip", json={"reason": reason})

    def publish_version(self, version: int | None = None, *, note: str = "") -> int:
        """Serve `version`, by default the latest, to accounts with the role `client`, and return its number."""
        publication = {"version": version, "note": note}
        return int(self._transport.send_request("POST", f"{self._path}/versions", json=publication)["published"])

    def get_versions(self) -> dict[str, Any]:
        """Return the JSON of `GET /versions`: the `latest` and `published` versions, and the `history`."""
        return dict(self._transport.send_request("GET", f"{self._path}/versions"))

    def __repr__(self) -> str:
        return f"Cohort(id={self.id!r}, name={self.name!r})"

    def _send_versioned_request(self, method: str, path: str, version: int | None, **options: Any) -> Any:
        parameters = {} if version is None else {"version": version}
        return self._transport.send_request(method, self._path + path, params=parameters, **options)
