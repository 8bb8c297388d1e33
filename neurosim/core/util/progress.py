"""Progress bars and status lines on standard error."""

from __future__ import annotations

import contextlib
import functools
import math
import sys
import time
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import rich.console
    import rich.progress

#: The time before a bar appears. It applies to the whole process, so that a worker process can disable its bars.
DISPLAY_DELAY_SECONDS = 2.0
_REFRESH_INTERVAL_SECONDS = 0.1


@functools.cache
def get_console() -> rich.console.Console:
    """The console for standard error. Text that is printed through it appears above the bars."""
    from rich.console import Console

    return Console(stderr=True)


def show_status(text: str) -> contextlib.AbstractContextManager[object]:
    """Show a spinner with `text` for the duration of a block, in a terminal."""
    return contextlib.nullcontext() if get_console().is_jupyter else get_console().status(text)


class _ProgressDisplay:
    """Shows the active bars: in a terminal through rich's live display, and in a notebook as one output of the cell.

    In a notebook, rich's live display would need ipywidgets.
    """

    def __init__(self, console: rich.console.Console) -> None:
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

        self._is_notebook = console.is_jupyter
        self._notebook_output: Any = None
        # No refresh thread: compiled code holds the GIL, and a debugger's prompt needs the terminal.
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeRemainingColumn(),
            console=console,
            disable=self._is_notebook,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
        )

    def add_bar(self, description: str, total: int | None) -> rich.progress.TaskID:
        if not self._is_notebook:
            self._progress.start()
        elif not self._notebook_output:
            from IPython.display import display

            self._notebook_output = display(self._progress, display_id=True)
        return self._progress.add_task(description, total=total)

    def update_bar(self, task_id: rich.progress.TaskID, completed: int) -> None:
        self._progress.update(task_id, completed=completed)
        if self._is_notebook:
            self._notebook_output.update(self._progress)
        else:
            self._progress.refresh()

    def remove_bar(self, task_id: rich.progress.TaskID, completed: int) -> None:
        """The last bar to be removed stays visible, with its final count."""
        if len(self._progress.tasks) == 1:
            self._progress.update(task_id, completed=completed)
            if self._is_notebook:
                self._notebook_output.update(self._progress)
                self._notebook_output = None
            else:
                self._progress.stop()
        self._progress.remove_task(task_id)


@functools.cache
def _get_display() -> _ProgressDisplay:
    """The process has one display, because all bars share standard error, whichever object creates them."""
    return _ProgressDisplay(get_console())


class ProgressBar:
    """A context manager that shows a progress bar on standard error. Bars can be nested.

    Parameters
    ----------
    description : str
        The text before the bar.
    total : int or None
        The number of steps, or None if it is unknown.
    show : bool, optional
        True shows the bar from the first `advance`, and False never shows it. By default it appears after
        2 seconds, and only in a terminal or a notebook.

    Attributes
    ----------
    completed : int
        The number of steps completed so far.
    """

    def __init__(self, description: str, total: int | None, show: bool | None = None) -> None:
        self.description = description
        self.total = total
        self.completed = 0
        is_interactive = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        delay = 0 if show else DISPLAY_DELAY_SECONDS if show is None and is_interactive else math.inf
        self._next_refresh_time = time.monotonic() + delay
        self._task_id: rich.progress.TaskID | None = None

    def advance(self, steps: int = 1) -> None:
        """Add `steps` to `completed`. The bar is redrawn at most ten times a second."""
        self.completed += steps
        if (now := time.monotonic()) >= self._next_refresh_time:
            self._next_refresh_time = now + _REFRESH_INTERVAL_SECONDS
            if self._task_id is None:
                self._task_id = _get_display().add_bar(self.description, self.total)
            _get_display().update_bar(self._task_id, self.completed)

    def __enter__(self) -> ProgressBar:
        return self

    def __exit__(self, *_: object) -> None:
        if self._task_id is not None:
            _get_display().remove_bar(self._task_id, self.completed)
