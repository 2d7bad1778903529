"""Reads a file's next block while the last is being inflated, so that neither waits for the other."""

import io
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO

BLOCK_BYTES = 8 << 20


class ReadAhead(io.RawIOBase):
    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.thread = ThreadPoolExecutor(1)
        self.position = 0
        self.block = memoryview(b"")
        self.coming: Future[bytes] | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def readinto(self, buffer: memoryview) -> int:  # type: ignore[override]
        if not self.block:
            block = self.coming.result() if self.coming else self.file.read(BLOCK_BYTES)
            self.block = memoryview(block)
            self.coming = self.thread.submit(self.file.read, BLOCK_BYTES)
        count = min(len(buffer), len(self.block))
        buffer[:count] = self.block[:count]
        self.block = self.block[count:]
        self.position += count
        return count

    def tell(self) -> int:
        return self.position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        target = offset + self.position if whence == io.SEEK_CUR else offset
        self.position = self.thread.submit(self.file.seek, target).result()
        self.block = memoryview(b"")
        self.coming = None
        return self.position

    def close(self) -> None:
        self.thread.shutdown()
        super().close()
