"""`Client`: creating and finding the cohorts of a server."""

import json
from collections.abc import Mapping, Sequence
from typing import Any, Self
from urllib.parse import quote

from nearkin.client.cohort import DEFAULT_BUILD_TIMEOUT_SECONDS, Cohort
from nearkin.client.payloads import convert_patients
from nearkin.client.transport import Transport
from nearkin.pipeline import frames
from nearkin.pipeline.frames import DataFrame, FrameLibrary
from nearkin.tables.schema.schema import ColumnKind


class Client:
    """A client of one Nearkin server. As a context manager, it closes its connections on exit.

    Args:
        url: The server's address, without `/api/v1`.
        token: An API token.
        timeout_seconds: The longest wait for the server during one request.
        frame_library: `pandas` or `polars`, for results. By default it is the library of the caller's data frame, or
            else pandas if that is installed.
    """

    def __init__(
        self, url: str, token: str, *, timeout_seconds: float = 300, frame_library: FrameLibrary | None = None
    ) -> None:
        if frame_library not in (None, "pandas", "polars"):
            raise ValueError(f"frame_library must be 'pandas', 'polars' or None, not {frame_library!r}.")
        self._transport = Transport(url, token, timeout_seconds)
        self._frame_library = frame_library

    def create_cohort(
        self,
        frame: DataFrame,
        *,
        name: str,
        outcome: str | Sequence[str],
        id_column: str | None = None,
        settings: Mapping[str, Any] | None = None,
        column_types: Mapping[str, ColumnKind] | None = None,
        ignore: str | Sequence[str] = (),
        confirm: str | Sequence[str] = (),
        plan: Mapping[str, Any] | None = None,
        build_timeout_seconds: float = DEFAULT_BUILD_TIMEOUT_SECONDS,
    ) -> Cohort:
        """Upload `frame`, wait for its build, and return the cohort. Requires an admin's token.

        The arguments are the fields of `POST /cohorts`; `column_types` is its `kinds`. `id_column` defaults to a named
        pandas index. Each notice about an excluded or doubtful column is emitted as a `DataQualityWarning`.
        Raise BuildFailedError if the build fails, and ClientTimeoutError if it exceeds `build_timeout_seconds`.
        """
        patients, index_name = convert_patients(frame, id_column or (plan or {}).get("id_column"))
        outcomes, ignored_names, confirmed_names = (
            [names] if isinstance(names, str) else list(names) for names in (outcome, ignore, confirm)
        )
        assigned_names = {id_column or index_name, *outcomes, *(plan or {}).get("columns", ())}
        declared_types = {
            column: kind
            for column, kind in frames.get_declared_column_types(patients).items()
            if column not in assigned_names
        }
        form = {
            "name": name,
            "id_column": id_column or index_name or [],
            "outcome": outcomes,
            "ignore": ignored_names,
            "confirm": confirmed_names,
            "kinds": json.dumps(declared_types | dict(column_types or {})),
            "plan": json.dumps(dict(plan or {})),
            "settings": json.dumps(dict(settings or {})),
        }
        files = {"file": ("cohort.parquet", frames.serialize_frame(patients))}
        summary = self._transport.send_request("POST", "/cohorts", data=form, files=files)
        cohort = Cohort(self._transport, summary, self._frame_library, frames.get_frame_library(frame))
        cohort.wait_for_build(build_timeout_seconds)
        frames.emit_warnings(cohort.notices)
        return cohort

    def get_cohort(self, cohort_id: str) -> Cohort:
        """Return the cohort with this id. Raise NotFoundError if the account has no access to it."""
        if not cohort_id:
            raise ValueError("cohort_id is empty.")
        return self._build_cohort(self._transport.send_request("GET", f"/cohorts/{quote(cohort_id, safe='')}"))

    def list_cohorts(self) -> list[Cohort]:
        """Return the cohorts that the account has access to."""
        return list(map(self._build_cohort, self._transport.send_request("GET", "/cohorts")))

    def close(self) -> None:
        """Close the connections, which the client's cohorts share."""
        self._transport.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"Client(url={self._transport.url!r})"

    def _build_cohort(self, summary: dict[str, Any]) -> Cohort:
        return Cohort(self._transport, summary, self._frame_library, frames.get_frame_library())
