"""The messages between the two ends of a remote capture. Each is one letter, a length and a payload."""

import struct
import threading
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from typing import IO

GREETING = b"kpipe server"  # starts the server's first line, which then names its folder
PIECE_BYTES = 1 << 20
_HEADER = struct.Struct(">cI")


class Message(Enum):
    """The kinds of message, with their payloads."""

    # To the server
    FOLDER_PIECE = b"W"  # a piece of the working folder as a tar.gz
    WITH_INPUT = b"N"  # nothing: the workload will get standard input
    READABLE = b"V"  # JSON: the newest nsys and ncu on the client
    SETTINGS = b"C"  # JSON: the Settings
    CALL = b"T"  # JSON: the name of a method of Recorder, and its arguments
    INPUT = b"I"  # a piece of standard input, or nothing at its end
    SIGNAL = b"S"  # the signal's number in digits
    ALL_RECEIVED = b"Q"  # nothing: the server may delete what is kpipe's
    # To the client
    OUTPUT = b"O"  # a piece of the workload's standard output
    FILE_NAME = b"F"  # the name of a file in raw/ that is new or has grown
    FILE_PIECE = b"D"  # a piece of that file
    RESULT = b"R"  # JSON: what that call returned
    ERROR = b"E"  # why it failed


class Channel:
    """Sends and receives messages over a pair of streams."""

    def __init__(self, reading: IO[bytes], writing: IO[bytes]) -> None:
        self._reading = reading
        self._writing = writing
        self._lock = threading.Lock()

    def send(self, kind: Message, payload: bytes = b"") -> None:
        """Send a message, from any thread. If the other side is gone, that shows in `receive`."""
        with self._lock, suppress(OSError, ValueError):
            self._writing.write(_HEADER.pack(kind.value, len(payload)) + payload)
            self._writing.flush()

    def send_pieces(self, kind: Message, file: IO[bytes]) -> None:
        """Send the rest of a file as messages of one kind."""
        while piece := file.read(PIECE_BYTES):
            self.send(kind, piece)

    def receive(self) -> Iterator[tuple[Message, bytes]]:
        """Yield the messages that arrive, until the other side is gone."""
        while len(header := self._reading.read(_HEADER.size)) == _HEADER.size:
            letter, size = _HEADER.unpack(header)
            payload = self._reading.read(size)
            if len(payload) == size:
                yield Message(letter), payload
