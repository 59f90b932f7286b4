"""Training's progress on standard error: live on a terminal, one plain line per epoch elsewhere."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from nnctl.cli.output import say, say_notices
from nnctl.events import EpochEnded, Event, Listener, Notice, Progressed, Started, StepEnded
from nnctl.wording import printable

if TYPE_CHECKING:
    from rich.console import RenderableType

CHART_HEIGHT, MOST_POINTS = 8, 500
SHOWN = ("loss", "objective", "val_loss", "val_accuracy", "val_rmse")


def _title(started: Started, epoch: int) -> str:
    count = f"epoch {epoch:>{len(str(started.epochs))}}/{started.epochs}"
    return f"pretraining {printable(started.stage)}: {count}" if started.stage else count


def _rate(lr: float | None) -> str:
    return "" if lr is None else f"lr {lr:.3g}  "


class _Lines:
    def __call__(self, event: Event) -> None:
        say_notices(event)
        match event:
            case Started():
                self._started = event
            case EpochEnded(record):
                shown = [name for name in SHOWN if name in record]
                if record["objective"] == record.get("loss"):
                    shown.remove("objective")
                scores = "".join(f"{name} {record[name]:<#7.4g}  " for name in shown)
                title = _title(self._started, record["epoch"])
                rate = _rate(record.get("lr"))
                say(f"{title}  {scores}{rate}{record['seconds']:.3f}s")


class _Live:
    def __init__(self) -> None:
        from rich.console import Console
        from rich.live import Live
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
        from rich.text import Text

        console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        columns = (
            TextColumn("{task.description}", markup=False),
            BarColumn(None),
            TaskProgressColumn(),
            TimeRemainingColumn(),
        )
        self._bar = Progress(*columns, TextColumn("left"), console=console, expand=True)
        self._task = self._bar.add_task("reading the data", total=None)
        self._scores, self._validation = Text(), ""
        self._points: dict[str, list[tuple[float, float]]] = {}
        self.live = Live(console=console, transient=True, redirect_stdout=False, get_renderable=self._picture)

    def _picture(self) -> "RenderableType":
        from rich.console import Group

        return Group(*self._chart(), self._bar, self._scores)

    def _chart(self) -> Iterator["RenderableType"]:
        points = {name: each.copy() for name, each in list(self._points.items()) if each}
        if len(points.get("loss", ())) > 1 and self.live.console.height > 2 * CHART_HEIGHT:
            from nnctl.cli.braille import Drawn
            from nnctl.reports.charts import Chart, Curve

            curves = [
                Curve(name, [x for x, _ in each], [y for _, y in each], int(name != "loss"))
                for name, each in points.items()
            ]
            yield Drawn(Chart("loss", curves), CHART_HEIGHT, self._started.epochs)

    def _note(self, name: str, epoch: float, value: float) -> None:
        points = self._points.setdefault(name, [])
        points.append((epoch, value))
        if len(points) > MOST_POINTS:
            del points[1::2]

    def __call__(self, event: Event) -> None:
        match event:
            case Notice(text):
                self.live.console.print(printable(text), soft_wrap=True)
            case Progressed(description, done, total):
                if description != self._bar.tasks[0].description:
                    self._bar.reset(self._task)
                self._bar.update(self._task, completed=done, total=total, description=description)
            case Started(epochs, steps_per_epoch, stage, step):
                self._started = event
                self._scores.plain = ""
                self._points = {}
                self._bar.remove_task(self._task)
                title = f"pretraining {printable(stage)}" if stage else "training"
                self._task = self._bar.add_task(title, total=epochs * steps_per_epoch or None, completed=step)
            case StepEnded(epoch, step, loss, lr):
                self._bar.update(self._task, completed=step, description=_title(self._started, epoch))
                if epoch == 1 and step < self._started.steps_per_epoch:  # until there are epochs to show
                    self._note("loss", step / self._started.steps_per_epoch, loss)
                self._scores.plain = f"loss {loss:#.4g}  {self._validation}{_rate(lr)}"
            case EpochEnded(record):
                for name in record.keys() & {"loss", "val_loss"}:
                    self._note(name, record["epoch"], record[name])
                shown = [name for name in SHOWN if name.startswith("val_") and name in record]
                self._validation = "".join(f"{name} {record[name]:#.4g}  " for name in shown)


@contextmanager
def progress_display() -> Iterator[Listener]:
    if sys.stderr and sys.stderr.isatty():
        display = _Live()
        with display.live:
            yield display
    else:
        yield _Lines()
