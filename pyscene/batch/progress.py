"""Progress with a rate and the time left: bars on a terminal, and a line now and then in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TextColumn
from rich.table import Column
from rich.text import Text

from pyscene.data.names import printable

LOG_SECONDS = 30.0


class ProgressDisplay:
    def __init__(self, console: Console | None) -> None:
        self._console, self._logged = console, time.monotonic()
        self._bars = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=None),
            _Figures(Column(no_wrap=True)),
            console=console or Console(quiet=True),
            transient=True,
            redirect_stdout=False,
            refresh_per_second=4,
            speed_estimate_period=600,
            disable=not (console and console.is_terminal),
        )

    def shown(self) -> AbstractContextManager[object]:
        return nullcontext() if self._bars.disable else self._bars

    @contextmanager
    def counting(self, title: str, total: int, unit: str) -> Iterator[Callable[[int], None]]:
        """Yield a function that counts so many more as done."""
        number = self._bars.add_task(printable(title), total=total, unit=unit)
        (task,) = (task for task in self._bars.tasks if task.id == number)

        def advance(count: int) -> None:
            self._bars.advance(number, count)
            is_due = time.monotonic() - self._logged >= LOG_SECONDS
            if is_due and self._console and self._bars.disable:
                self._logged = time.monotonic()
                self._console.print(Text(f"{task.description}: {_figures(task)}"), soft_wrap=True)

        try:
            advance(0)  # the rate counts from here
            yield advance
        finally:
            self._bars.remove_task(number)


class _Figures(ProgressColumn):
    def render(self, task: Task) -> Text:
        return Text(_figures(task))


def _figures(task: Task) -> str:
    done = f"{task.completed:,.0f} of {task.total:,.0f} {task.fields['unit']}"
    if not task.speed:
        return done
    rate = f"{task.speed:,.0f}" if task.speed >= 100 else f"{task.speed:.3g}"
    return f"{done}, {rate} a second, {timedelta(seconds=task.time_remaining or 0)} left"
