"""Decodes Parquet and Arrow with pyarrow, for the core. formats/arrow/library.h has the contract.

The core imports this when it opens the first such file, and calls it from its own threads.
"""

import io
from collections.abc import Sequence
from typing import Any, TypeAlias

import pyarrow as pa

if int(pa.__version__.partition(".")[0]) < 14:  # It brought the capsules.
    raise ImportError(f"pyarrow is {pa.__version__}, and 14 or later is needed")

# An offset in the file, and the address and the size of the core's memory that holds those bytes.
Piece: TypeAlias = tuple[int, int, int]

# The capsules of an ArrowSchema and of an ArrowArray.
Batch: TypeAlias = tuple[object, object | None]

# The table's column, the offset, the size and the decoded size.
Chunk: TypeAlias = tuple[str, int, int, int]


class _SparseFile:
    """A file of which only some pieces are known. A read ends with its piece, with no copy."""

    closed = False

    def __init__(self, pieces: Sequence[Piece], size: int) -> None:
        self._pieces = pieces
        self._size = size
        self._position = 0

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (self._size if whence == io.SEEK_END else 0)
        return self._position

    def read_buffer(self, size: int) -> Any:
        for offset, address, length in self._pieces:
            start = self._position - offset
            if 0 <= start < length:
                count = min(size, length - start)
                self._position += count
                return pa.foreign_buffer(address + start, count)
        return pa.py_buffer(b"")

    def read(self, size: int) -> bytes:
        return bytes(self.read_buffer(size))

    def close(self) -> None:
        """The memory is the core's."""


def exported(batch: Any) -> Batch:
    batch.validate()
    schema, array = batch.replace_schema_metadata().__arrow_c_array__()
    return schema, array


class ParquetDecoder:
    def __init__(self, address: int, size: int) -> None:
        reader = _parquet_reader()
        reader.open(pa.BufferReader(pa.foreign_buffer(address, size)))
        self._metadata = reader.metadata

    def schema(self) -> object:
        return self._open([], 0).schema_arrow.__arrow_c_schema__()

    def row_groups(self) -> list[tuple[int, list[Chunk]]]:
        columns = [path[0] for path in self._open([], 0).column_paths]
        groups = map(self._metadata.row_group, range(self._metadata.num_row_groups))
        return [
            (group.num_rows, [_chunk_of(name, group.column(i)) for i, name in enumerate(columns)])
            for group in groups
        ]

    def decode(
        self,
        row_group: int,
        chunks: list[int],
        pieces: list[Piece],
        file_size: int,
        max_batch_rows: int,
    ) -> list[Batch]:
        batches = self._open(pieces, file_size).iter_batches(
            max_batch_rows, [row_group], column_indices=chunks, use_threads=False
        )
        return [exported(batch) for batch in batches]

    def _open(self, pieces: list[Piece], file_size: int) -> Any:
        reader = _parquet_reader()
        reader.open(
            pa.PythonFile(_SparseFile(pieces, file_size), "r"),
            metadata=self._metadata,
            pre_buffer=False,
            page_checksum_verification=True,
        )
        return reader


def _parquet_reader() -> Any:
    # pyarrow.parquet has the same class, but also loads the client of every cloud.
    from pyarrow._parquet import ParquetReader

    return ParquetReader()


def _chunk_of(column: str, chunk: Any) -> Chunk:
    offset = chunk.data_page_offset
    if chunk.has_dictionary_page and chunk.dictionary_page_offset > 0:
        offset = min(offset, chunk.dictionary_page_offset)
    return column, offset, chunk.total_compressed_size, chunk.total_uncompressed_size


def decode_ipc(messages: list[Piece]) -> Batch:
    offset, _, size = messages[-1]
    reader = pa.ipc.open_stream(
        pa.PythonFile(_SparseFile(messages, offset + size), "r"),
        options=pa.ipc.IpcReadOptions(use_threads=False),
    )
    batch = next(iter(reader), None)
    return (reader.schema.__arrow_c_schema__(), None) if batch is None else exported(batch)
