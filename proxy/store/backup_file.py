"""A backup: a first line with its format, entries that each follow their length, and a SHA-256.

Of several entries with one key, the last holds.
"""

import hashlib
import os
import re
import struct
import tempfile
from collections.abc import AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from msgspec import DecodeError, Struct, msgpack

from proxy.store.protocol import FORMAT, Count

_FIRST_LINE = re.compile(rb"Mayday backup, format ([0-9]{1,9})\n")
_LENGTH = struct.Struct("<I")
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_CHUNK_BYTES = 1 << 20


class BackupError(Exception):
    """The message names the cause."""


class SavedRecord(Struct, array_like=True, tag="record"):
    key: str
    value: bytes | None  # None if it was deleted while the backup was taken
    version: int = 0
    expires_at: float | None = None
    lists: dict[str, float] = {}


class SavedCounter(Struct, array_like=True, tag="counter"):
    key: str
    count: Count | None  # the same
    expires_at: float | None = None


Saved = SavedRecord | SavedCounter

_decode = msgpack.Decoder(Saved).decode


async def write_backup(path: Path, entries: AsyncIterator[Saved]) -> None:
    """The file has mode 0600, and takes its name only once it is whole and on disk."""
    checksum = hashlib.sha256(first_line := b"Mayday backup, format %d\n" % FORMAT)
    with _replacing(path) as file:
        file.write(first_line)
        async for entry in entries:
            data = msgpack.encode(entry)
            checksum.update(frame := _LENGTH.pack(len(data)) + data)
            file.write(frame)
        file.write(checksum.digest())


@contextmanager
def read_backup(path: Path) -> Iterator[Iterator[Saved]]:
    """All of the file is checked before the first entry is given."""
    if path.exists() and not path.is_file():
        raise BackupError(f"{path} is not a regular file.")
    with path.open("rb") as file:
        if not (first_line := _FIRST_LINE.fullmatch(file.readline(64))):
            raise BackupError(f"{path} is not a Mayday backup, or its start is damaged.")
        if (found := int(first_line[1])) > FORMAT:
            raise BackupError(
                f"{path} was written by a newer Mayday: it has format {found}, and this release "
                f"reads format {FORMAT}. Upgrade Mayday."
            )
        start, end = file.tell(), os.fstat(file.fileno()).st_size - _CHECKSUM_BYTES
        if _checksum(file, end) != file.read(_CHECKSUM_BYTES):
            raise BackupError(f"{path} is damaged or cut short: its checksum doesn't match.")
        for _ in _entries(file, start, end):
            pass
        yield _entries(file, start, end)


def _checksum(file: IO[bytes], end: int) -> bytes:
    checksum = hashlib.sha256()
    file.seek(0)
    for offset in range(0, end, _CHUNK_BYTES):
        checksum.update(file.read(min(_CHUNK_BYTES, end - offset)))
    return checksum.digest()


def _entries(file: IO[bytes], start: int, end: int) -> Iterator[Saved]:
    at = file.seek(start)
    try:
        while at < end:
            [length] = _LENGTH.unpack(file.read(_LENGTH.size))
            if (at := at + _LENGTH.size + length) > end:
                raise DecodeError("it runs past the end")
            yield _decode(file.read(length))
    except (DecodeError, UnicodeDecodeError, struct.error) as error:
        raise BackupError(f"{file.name} has an entry that can't be read: {error}.") from None


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    if path.exists() and not path.is_file():
        raise BackupError(f"{path} is not a regular file.")
    path = path.resolve()
    descriptor, name = tempfile.mkstemp(".partial", f".{path.name}.", path.parent)
    try:
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        os.replace(name, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(name)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
