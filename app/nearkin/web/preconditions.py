"""Optimistic concurrency control: `ETag` on reads, and an optional `If-Match` on writes."""

from typing import Annotated

from fastapi import Depends, Header, Response

from nearkin.services.cohorts import editing
from nearkin.web.dependencies import AdminAccount, ContextDependency


def set_etag(response: Response, version: int | str) -> None:
    """Set the `ETag` header of `response` to `version`."""
    response.headers["ETag"] = f'"{version}"'


async def parse_if_match(
    if_match: Annotated[
        str | None, Header(description="The `ETag` of an earlier response. If it is stale, the status is 412.")
    ] = None,
) -> set[str] | None:
    """Return the versions in `If-Match`, or None for any. Ignore a `W/` or `-gzip` added by a compressing proxy."""
    if if_match is None or if_match.strip() == "*":
        return None
    return {tag.strip().removeprefix("W/").strip('"').partition("-")[0] for tag in if_match.split(",")}


def set_table_etag(context: ContextDependency, _: AdminAccount, cohort_id: str, response: Response) -> None:
    """Set the `ETag` to the table's version. It runs before the handler, so it is never newer than the body."""
    set_etag(response, editing.get_table_version(context, cohort_id))


ExpectedVersions = Annotated[set[str] | None, Depends(parse_if_match)]
TABLE_ETAG = [Depends(set_table_etag)]
