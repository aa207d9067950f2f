"""Out-of-core parsing of a table, in batches of columns, by the same rules as an upload."""

import io
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, starmap

import numpy as np
import polars as pl
from numpy.typing import NDArray

from nearkin.core.errors import InputError
from nearkin.tables.io.reader import Table
from nearkin.tables.io.spool import Spool, SpoolSegment
from nearkin.tables.parsing.dataset import apply_recodings, find_group_column
from nearkin.tables.parsing.filters import NO_ROWS_MESSAGE, filter_rows
from nearkin.tables.parsing.outcomes import read_outcome
from nearkin.tables.parsing.profiles import count_texts
from nearkin.tables.parsing.type_inference import TextColumn, TypedColumn, iter_text_columns, parse_column, read_array
from nearkin.tables.schema.arrays import to_array
from nearkin.tables.schema.limits import MAX_CATEGORY_LEVELS, MAX_LINES, validate_limit
from nearkin.tables.schema.normalization import format_value, normalize_level
from nearkin.tables.schema.plan import ImportPlan
from nearkin.tables.schema.schema import Column, ColumnKind, ExcludedColumn, Outcome

_CELL_BATCH_SIZE = 1_000_000  # cells parsed together, in whole columns
_SAMPLE_ROWS = 100_000  # rows from which a long column's type is inferred
_ROW_BATCH_SIZE = 500_000  # rows of a long column parsed together
_MAX_CHUNKS_IN_MEMORY = 3  # a table with more chunks is written to the spool


@dataclass(frozen=True)
class ArrayColumn:
    """A parsed feature column, with one value for each row."""

    name: str
    values: NDArray[np.float64] | NDArray[np.int32]  # in the format of `to_array`


@dataclass(frozen=True)
class _Chunk:
    lines: NDArray[np.uint32]
    texts: Mapping[str, SpoolSegment | pl.Series]

    def get_column(self, name: str) -> pl.Series:
        stored_texts = self.texts.get(name)  # an unnamed column is absent from a chunk in which it is empty
        if stored_texts is None:
            return pl.Series("", dtype=pl.String).extend_constant(None, len(self.lines))
        return (
            stored_texts
            if isinstance(stored_texts, pl.Series)
            else pl.read_ipc_stream(stored_texts.read_bytes()).to_series()
        ).alias("")


class StreamedTable:
    """Row chunks, filtered and recoded by a plan, and stored by column in a temporary file.

    A table of a few chunks stays in memory. With up to `max_unsampled_rows` rows (default: the upload limit), each
    column is parsed whole, exactly as in an upload. A longer column's type is inferred from a sample, and it is then
    parsed in batches.
    """

    def __init__(
        self, chunks: Iterable[Table], plan: ImportPlan, spool: Spool, max_unsampled_rows: int = MAX_LINES
    ) -> None:
        chunk_iterator = self._iter_filtered_chunks(chunks, plan)
        if not (first_chunks := list(islice(chunk_iterator, _MAX_CHUNKS_IN_MEMORY + 1))):
            raise InputError(NO_ROWS_MESSAGE)
        self._chunks: list[_Chunk] = []
        marks = set()
        is_in_memory = len(first_chunks) <= _MAX_CHUNKS_IN_MEMORY
        for table in chain(first_chunks, chunk_iterator):
            texts = {
                name: cells if is_in_memory else _write_to_spool(cells, spool)
                for name, cells in table.cells.to_dict().items()
            }
            self._chunks.append(_Chunk(table.lines.astype(np.uint32), texts))
            marks.add(table.decimal_mark)
        detected_marks = marks - {None}
        self._table_template = replace(
            first_chunks[0],
            cells=pl.DataFrame(),
            decimal_mark=detected_marks.pop() if len(detected_marks) == 1 else None,
        )
        self._cells = pl.concat([table.cells for table in first_chunks], how="diagonal") if is_in_memory else None
        self.names = list(dict.fromkeys(name for chunk in self._chunks for name in chunk.texts))
        self.row_count = sum(len(chunk.lines) for chunk in self._chunks)
        self._is_sampled = self.row_count > max_unsampled_rows

    def _iter_filtered_chunks(self, chunks: Iterable[Table], plan: ImportPlan) -> Iterator[Table]:
        for index, chunk in enumerate(chunks):
            if index == 0:  # reject an unknown column name before reading a long file
                self.plan = plan.resolve_column_names(chunk.cells.columns)
            rows, _ = filter_rows(chunk, self.plan)
            if len(rows):
                yield apply_recodings(chunk if len(rows) == len(chunk.lines) else chunk.select_rows(rows), self.plan)

    def parse_outcome(self) -> tuple[Outcome, NDArray[np.int8]]:
        """Return the plan's first outcome, and each row's level index, with -1 for unknown."""
        name = self.plan.outcomes[0]
        counts: Counter[str] = Counter()
        first_lines: dict[str, int] = {}
        for chunk in self._chunks:
            cells = chunk.get_column(name)
            counts.update(count_texts(cells))
            first_indices = cells.arg_unique()
            first_lines = (
                dict(zip(cells[first_indices], chunk.lines[first_indices.to_numpy()], strict=True)) | first_lines
            )
            if len(counts) > MAX_CATEGORY_LEVELS:  # far above the outcome limit, and enough for the error message
                break
        # Validation uses only distinct texts and their counts, so one row for each text represents the column.
        texts = pl.Series(sorted(counts, key=first_lines.__getitem__), dtype=pl.String)
        distinct_chunk = _Chunk(np.array([first_lines[text] for text in texts], dtype=np.uint32), {name: texts})
        column = TextColumn(self._build_table([name], [distinct_chunk]), name)
        column.counts = dict(counts)
        outcome, labels = read_outcome(column, is_confirmed=self.plan.get_column_plan(name).role == "category")
        validate_limit(MAX_CATEGORY_LEVELS, len(counts), "spellings", "Group them.", f"Column {format_value(name)}")
        distinct_labels = pl.Series(labels, dtype=pl.Int8)
        label_chunks = [
            chunk.get_column(name).replace_strict(texts, distinct_labels, default=-1) for chunk in self._chunks
        ]
        return outcome, np.concatenate([label_chunk.to_numpy() for label_chunk in label_chunks], dtype=np.int8)

    def iter_columns(self) -> Iterator[ArrayColumn | ExcludedColumn]:
        """Yield each candidate feature column of the plan, parsed or with its reason for exclusion."""
        plan = self.plan
        other_names = [name for name in self.names if name != plan.id_column and name not in plan.outcomes]
        group = plan.group_column or find_group_column(self._get_inference_texts, plan, other_names)
        kinds: dict[str, ColumnKind | None] = {}
        for name in other_names:
            column_plan = plan.get_column_plan(name)
            if name == group:
                yield ExcludedColumn(name=name, reason="tells people apart")
            elif column_plan.role != "ignored" and column_plan.role != "display" and column_plan.known_at_prediction:
                kinds[name] = column_plan.role
        if self._is_sampled:
            yield from starmap(self._parse_long_column, kinds.items())
            return
        names, batch_size = list(kinds), max(1, _CELL_BATCH_SIZE // self.row_count)
        for start in range(0, len(names), batch_size):
            batch = names[start : start + batch_size]
            for column in iter_text_columns(self._build_table(batch, self._chunks), batch):
                values = read_array(column, kinds[column.name])
                yield values if isinstance(values, ExcludedColumn) else ArrayColumn(column.name, values)

    def _get_inference_texts(self, name: str) -> pl.Series:
        return self._build_table([name], [self._sample_column(name)] if self._is_sampled else self._chunks).get_column(
            name
        )

    def _build_table(self, names: Sequence[str], chunks: Sequence[_Chunk]) -> Table:
        """Return a table of the rows of `chunks` with at least the columns in `names`."""
        if (cells := self._cells) is None or chunks is not self._chunks:
            cells = pl.DataFrame({name: pl.concat([chunk.get_column(name) for chunk in chunks]) for name in names})
        lines = np.concatenate([chunk.lines for chunk in chunks], dtype=np.int64)
        return replace(self._table_template, cells=cells, lines=lines)

    def _parse_chunks(
        self, name: str, chunks: Sequence[_Chunk], kind: ColumnKind | None
    ) -> TypedColumn | ExcludedColumn:
        return parse_column(next(iter_text_columns(self._build_table([name], chunks), [name])), kind)

    def _parse_long_column(self, name: str, requested_kind: ColumnKind | None) -> ArrayColumn | ExcludedColumn:
        sample = self._sample_column(name)
        sample_column = self._parse_chunks(name, [sample], requested_kind)
        if isinstance(sample_column, ExcludedColumn):
            return sample_column
        kind = sample_column.description.kind
        values = np.empty(self.row_count, dtype=np.int32 if kind == "category" else np.float64)
        index_by_key = {normalize_level(level): index for index, level in enumerate(sample_column.description.levels)}
        offset, batch_size = 0, max(1, _ROW_BATCH_SIZE * len(self._chunks) // self.row_count)
        for start in range(0, len(self._chunks), batch_size):
            # Prepend the sample, so that every batch has the same unit, decimal mark and date order.
            typed_column = self._parse_chunks(name, [sample, *self._chunks[start : start + batch_size]], kind)
            # the column is constant, although its sample had enough missing values
            if isinstance(typed_column, ExcludedColumn):
                return typed_column
            if _get_parsing_conventions(typed_column.description) != _get_parsing_conventions(
                sample_column.description
            ):
                raise InputError(
                    f"Column {format_value(name)} is written in more than one way. Write its values alike."
                )
            batch = to_array(typed_column.description, typed_column.values[len(sample.lines) :])
            if kind == "category":
                indices = [
                    index_by_key.setdefault(normalize_level(level), len(index_by_key))
                    for level in typed_column.description.levels
                ]
                validate_limit(
                    MAX_CATEGORY_LEVELS, len(index_by_key), "levels", "Leave it out.", f"Column {format_value(name)}"
                )
                batch = np.array([*indices, -1], dtype=np.int32)[batch.astype(np.intp)]
            values[offset : offset + len(batch)] = batch
            offset += len(batch)
        return ArrayColumn(name, values)  # type: ignore[arg-type]

    def _sample_column(self, name: str) -> _Chunk:
        """Return a random sample of rows. If a chunk's sample is constant, add the first row of each other text."""
        rng = np.random.default_rng(0)
        texts, lines = [], []
        for chunk in self._chunks:
            cells = chunk.get_column(name)
            size = min(len(cells), -(-len(cells) * _SAMPLE_ROWS // self.row_count))
            rows = np.sort(rng.choice(len(cells), size, replace=False))
            if cells.gather(rows).n_unique() == 1:
                rows = np.union1d(rows, cells.arg_unique().head(size).to_numpy())
            texts += cells.gather(rows).to_list()  # a view would keep the whole chunk's text alive
            lines.append(chunk.lines[rows])
        return _Chunk(np.concatenate(lines), {name: pl.Series(texts, dtype=pl.String)})


def _get_parsing_conventions(column: Column) -> tuple[object, ...]:
    return column.unit, column.date_order


def _write_to_spool(cells: pl.Series, spool: Spool) -> SpoolSegment:
    cells.to_frame("cells").write_ipc_stream(buffer := io.BytesIO(), compression="lz4")
    return spool.append_bytes(buffer.getvalue())
