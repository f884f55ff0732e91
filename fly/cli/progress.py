"""Shows a long request's progress on stderr."""

import shutil
import sys

from fly.core.request_context import RequestContext

_BAR_WIDTH = 30


def format_progress_bar(done: int, total: int) -> str:
    fraction = done / total if total else 1
    return f"[{'#' * int(_BAR_WIDTH * fraction):<{_BAR_WIDTH}}] {fraction:4.0%}"


class ProgressContext(RequestContext):
    """A terminal gets one line, which is erased at the end. A log gets a line for each phase."""

    _line, _message = "", ""

    def report_progress(self, done: int, total: int, message: str) -> None:
        line = f"{format_progress_bar(done, total)} {message}"
        if sys.stderr.isatty():
            self._replace_line(line[: shutil.get_terminal_size().columns - 1])
        elif message != self._message:
            print(line, file=sys.stderr, flush=True)
        self._message = message

    def __exit__(self, *error: object) -> None:
        if self._line:
            self._replace_line("")
        super().__exit__(*error)

    def _replace_line(self, line: str) -> None:
        print(f"\r{line:<{len(self._line)}}\r", end="", file=sys.stderr, flush=True)
        self._line = line
