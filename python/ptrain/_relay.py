"""Carries the program's standard error to Python's, which in a notebook is no file, and keeps its error."""

import codecs
import errno
import os
import re
import shutil
import sys
import termios
import tty

ERROR_MARK = "ptrain: error: "
ERASE = "\033[K"


class Relay:
    def __init__(self) -> None:
        self.error = self.last_line = self._held = ""
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._is_notebook = "ipykernel" in type(sys.stderr).__module__
        self._columns = shutil.get_terminal_size((100, 24)).columns
        self.variables = {"TERM": "xterm"} if self._is_notebook else {}
        if self._is_notebook or sys.stderr.isatty():  # the program draws its bar only on a terminal
            self._outlet, self.inlet = os.openpty()
            tty.setraw(self.inlet)
            termios.tcsetwinsize(self.inlet, (24, self._columns))
        else:
            self._outlet, self.inlet = os.pipe()

    def __enter__(self) -> "Relay":
        return self

    def __exit__(self, *_: object) -> None:
        self._close_inlet()
        os.close(self._outlet)

    def _close_inlet(self) -> None:
        inlet, self.inlet = self.inlet, -1
        if inlet >= 0:
            os.close(inlet)

    def _read(self) -> bytes:
        try:
            return os.read(self._outlet, 1 << 16)
        except OSError as error:
            if error.errno != errno.EIO:  # which is a terminal's end of file
                raise
            return b""

    def _show(self, piece: str) -> None:
        if piece.startswith(ERROR_MARK):
            self.error = self.error or piece.removeprefix(ERROR_MARK).rstrip()
            return
        self.last_line = piece.strip() if piece.endswith("\n") and piece.strip() else self.last_line
        if self._is_notebook and piece.endswith(ERASE):  # which knows only the carriage return
            bar = piece.removesuffix(ERASE)
            piece = bar.ljust(self._columns) + ("\r" if bar == "\r" else "")
        sys.stderr.write(piece)
        sys.stderr.flush()

    def run(self) -> None:
        """Until every process that writes there has ended."""
        self._close_inlet()
        while received := self._read():
            *pieces, self._held = re.split(
                r"(?<=\n)|(?<=\033\[K)", self._held + self._decoder.decode(received)
            )
            for piece in pieces:
                self._show(piece)
        self._show(self._held)
        self._held = ""
