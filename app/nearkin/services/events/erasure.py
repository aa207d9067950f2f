"""Erasure of patients' events, and of the pending uploads that contain them."""

from collections.abc import Collection, Sequence
from contextlib import suppress

import polars as pl
from sqlalchemy.orm import Session

from nearkin.core.errors import NotFoundError
from nearkin.db.models.cohorts import Cohort
from nearkin.db.snapshots import replace_snapshot
from nearkin.events.readers.vocabulary import remove_codes
from nearkin.events.timelines import TIMELINE_SCHEMA, EventBatch, Timelines
from nearkin.services.context import AppContext
from nearkin.services.erased_values import ErasedValues, subtract_values
from nearkin.services.events import repository, uploads
from nearkin.services.state.entries import EventOrigin, rewrite_entry


def erase_patients(session: Session, cohort: Cohort, keys: Collection[int], erased_values: ErasedValues) -> None:
    """Rewrite the event entries without `keys`, and set `codes` and `renamed_codes` of `erased_values`."""
    entries = session.scalars(repository.build_entries_query(cohort.id)).all()
    if not entries:
        return
    is_retained = ~pl.col("key").is_in(list(keys))
    old_spellings, new_spellings = repository.read_frames(session, entries, "spellings"), []
    for entry, entry_keys, spellings in zip(
        entries, repository.read_frames(session, entries, "keys"), old_spellings, strict=True
    ):
        rewrite_entry(entry, _redact_origin(EventOrigin.from_entry(entry), erased_values))
        if (retained_keys := entry_keys.filter(is_retained)).height == entry_keys.height:
            new_spellings.append(spellings)
            continue
        [events] = repository.read_frames(session, [entry], "events")
        batch = EventBatch(events.filter(is_retained), spellings).compact_spellings()
        new_spellings.append(batch.spellings)
        for name, frame in {"keys": retained_keys, "events": batch.rows, "spellings": batch.spellings}.items():
            replace_snapshot(session, cohort.id, entry.sequence, name, repository.serialize_frame(frame))

    old_codes, new_codes = (pl.concat(frames)["code"] for frames in (old_spellings, new_spellings))
    for entry, dictionary in zip(entries, repository.read_frames(session, entries, "dictionary"), strict=True):
        if (new_dictionary := remove_codes(dictionary, old_codes, new_codes)).height < dictionary.height:
            replace_snapshot(
                session, cohort.id, entry.sequence, "dictionary", repository.serialize_frame(new_dictionary)
            )
    erased_values.codes |= subtract_values(_list_texts(old_spellings), _list_texts(new_spellings))
    erased_values.renamed_codes |= map_renamed_codes(pl.concat(old_spellings), pl.concat(new_spellings))


def map_renamed_codes(old_spellings: pl.DataFrame, new_spellings: pl.DataFrame) -> dict[tuple[str, str], str | None]:
    """Map the kind and text of each code whose text an erasure changes to its new text.

    A code's first spelling decides its text and main unit, and an erasure can remove or reorder spellings. A code that
    is gone maps to None if another code has taken its text.
    """
    old_codes, new_codes = _map_spellings_to_codes(old_spellings), _map_spellings_to_codes(new_spellings)
    new_texts = {old_codes[spelling]: text for spelling, (_, text) in new_codes.items()}
    reused_codes = set(new_codes.values()) & set(old_codes.values()) - new_texts.keys()
    return dict.fromkeys(reused_codes) | {code: text for code, text in new_texts.items() if text != code[1]}


def _map_spellings_to_codes(spellings: pl.DataFrame) -> dict[tuple[str | None, ...], tuple[str, str]]:
    """Map each spelling to the kind and text of the code that it is merged into."""
    rows = pl.DataFrame({"entry": range(len(spellings))}, {"entry": pl.UInt32})
    timelines = Timelines.from_batches([EventBatch(rows, spellings)], 0)
    codes = timelines.codes.select("kind", "code")[timelines.rows["entry"]]
    return dict(zip(spellings.select("kind", "code", "unit", "result").rows(), codes.rows(), strict=True))


def discard_uploads(context: AppContext, patient_ids: Collection[str]) -> None:
    """Delete each pending upload that lists one of the patients, or whose patients could not be read."""
    for upload_id in uploads.list_upload_ids(context):
        with suppress(NotFoundError, FileNotFoundError), uploads.open_upload(context, upload_id) as upload:
            manifest = upload.manifest
            cells = pl.read_parquet(upload.directory / "cells.parquet") if manifest.reading else pl.DataFrame()
            if manifest.problem or any(column.is_in(list(patient_ids)).any() for column in cells):
                upload.delete_files()


def _list_texts(spellings: Sequence[pl.DataFrame]) -> set[str]:
    """Return every text in `spellings`, both as uploaded and as merged into codes."""
    codes = Timelines.from_batches(
        [EventBatch(pl.DataFrame(schema=TIMELINE_SCHEMA), frame) for frame in spellings], 0
    ).codes
    texts: set[str] = set()
    for frame in (*spellings, codes):
        texts.update(frame["groups"].explode(empty_as_null=False).drop_nulls())
        for name in ("kind", "code", "name", "unit", "result"):
            texts.update(frame[name].drop_nulls().unique())
    return texts


def _redact_origin(origin: EventOrigin, erased_values: ErasedValues) -> EventOrigin:
    """Return the entry's redacted content: a file name may hold an id, and the design an outcome level."""
    redact, design = erased_values.redact_identifiers, origin.design
    files = [mapping.model_copy(update={"file": redact(mapping.file)}) for mapping in origin.layout.files]
    if design.outcome_column and erased_values.is_erased_level(design.outcome_column, design.adverse):
        design = design.model_copy(update={"adverse": None})
    layout = origin.layout.model_copy(update={"files": files})
    return origin.model_copy(update={"layout": layout, "design": design, "notes": list(map(redact, origin.notes))})
