"""A progress bar for training, in terminals and notebooks."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from nnctl.events import EpochEnded, Event, Listener, Notice, Started, StepEnded


def is_watched() -> bool:
    """A notebook's standard error is no terminal, but it shows a bar as one would."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


@contextmanager
def progress_bar(listener: Listener, *, shown: bool) -> Iterator[Listener]:
    """A listener that moves the bar, and passes each event on."""
    if not shown:
        yield listener
        return
    from tqdm import tqdm

    with tqdm(desc="reading the data", unit=" steps") as bar:

        def show(event: Event) -> None:
            with tqdm.external_write_mode(sys.stderr) if isinstance(event, Notice) else nullcontext():
                listener(event)  # a warning gets a line of its own
            match event:
                case Started(epochs, steps_per_epoch, stage, step):
                    bar.set_description(f"pretraining {stage}" if stage else "training", refresh=False)
                    bar.initial = step
                    bar.reset(epochs * steps_per_epoch)
                    bar.update(step)
                case StepEnded(step=step):
                    bar.update(step - bar.n)
                case EpochEnded(record):
                    scores: dict[str, object] = {
                        name: record[name] for name in ("epoch", "loss", "val_loss") if name in record
                    }
                    bar.set_postfix(scores, refresh=False)
                    bar.update(record["step"] - bar.n)

        yield show
