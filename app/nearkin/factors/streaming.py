"""Out-of-core estimation of mutual information from a table file, without a database."""

import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from nearkin.factors.binning import BinCodes
from nearkin.factors.counting import Partition
from nearkin.factors.discretization import iter_code_blocks
from nearkin.factors.information import InformationEstimator
from nearkin.tables.io.reader import Table
from nearkin.tables.io.spool import Spool, SpoolSegment, open_spool
from nearkin.tables.schema.plan import ImportPlan
from nearkin.tables.schema.schema import ExcludedColumn
from nearkin.tables.streaming import StreamedTable

MAX_PARTITION_CELLS = 16_000_000  # patients × columns held in memory; larger tables are partitioned on disk


@contextmanager
def open_information(
    chunks: Iterable[Table],
    plan: ImportPlan,
    on_warning: Callable[[str], None],
    max_partition_cells: int = MAX_PARTITION_CELLS,
) -> Iterator[tuple[list[str], InformationEstimator]]:
    """Yield the names of the usable columns and their estimator. `on_warning` is called for each excluded column."""
    with open_spool() as spool:
        with open_spool() as text_spool:
            table = StreamedTable(chunks, plan, text_spool)
            outcome, labels = table.parse_outcome()
            known_rows = slice(None) if labels.min() >= 0 else labels >= 0
            labels = labels[known_rows]
            names: list[str] = []

            def iter_usable_columns() -> Iterator[NDArray[Any]]:
                for column in table.iter_columns():
                    if isinstance(column, ExcludedColumn):
                        on_warning(f"Column {column.name!r} is not used: {column.reason}.")
                    else:
                        names.append(column.name)
                        yield column.values[known_rows]
                    del column

            blocks = iter_code_blocks(iter_usable_columns(), len(labels))
            partitions: Iterable[Partition]
            if len(table.names) * len(labels) <= max_partition_cells:
                codes = np.concatenate([np.empty((0, len(labels)), dtype=np.uint8), *blocks])
                partitions = [Partition.from_codes(codes, labels, len(outcome.levels))]
            else:
                partition_size = max(1, max_partition_cells // len(table.names))
                partitions = _SpooledPartitions(
                    _iter_partitions(blocks, labels, len(outcome.levels), partition_size, text_spool), spool
                )
        yield names, InformationEstimator(partitions)


def _iter_partitions(
    blocks: Iterable[BinCodes], labels: NDArray[np.int8], class_count: int, partition_size: int, spool: Spool
) -> Iterator[Partition]:
    """Transpose column `blocks` through `spool`, and yield a partition for each `partition_size` rows."""
    columns, level_count = [], 1
    for block in blocks:
        columns += [spool.append_bytes(codes.tobytes()) for codes in block]
        level_count = max(level_count, int(block.max()) + 1)
    for start in range(0, len(labels), partition_size):
        batch_labels = labels[start : start + partition_size]
        codes = np.frombuffer(
            b"".join(column.read_bytes(start, start + partition_size) for column in columns), dtype=np.uint8
        )
        yield Partition.from_codes(
            codes.reshape(len(columns), len(batch_labels)), batch_labels, class_count, level_count
        )


class _SpooledPartitions:
    """A re-iterable sequence of partitions on disk, which loads one at a time."""

    def __init__(self, partitions: Iterable[Partition], spool: Spool) -> None:
        self._spooled_arrays = [
            {name: _spool_array(array, spool) for name, array in vars(partition).items()} for partition in partitions
        ]

    def __iter__(self) -> Iterator[Partition]:
        for arrays in self._spooled_arrays:
            yield Partition(**{name: np.load(io.BytesIO(array.read_bytes())) for name, array in arrays.items()})


def _spool_array(array: NDArray[Any], spool: Spool) -> SpoolSegment:
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    return spool.append_bytes(buffer.getvalue())
