"""What the three tracking scenarios share: their options and their events."""

import dataclasses
import functools
from pathlib import Path
from typing import NamedTuple

from neurosim import lab
from neurosim.scenarios._data_options import TableOptions
from neurosim.tracking import Event, read_event, simulate_event


@dataclasses.dataclass
class Options(TableOptions):
    train: tuple[int, ...] = (21000,)
    """The numbers of the training events in the directory --data."""
    test: int = 21001
    """The number of the test event there."""
    validate: bool = False
    """Leave the test event unread. Score on wedges kept out of the first training event, to choose settings."""
    steps: int | None = None
    """Batches for each model. By default 200, or 3,000 with --full."""

    @property
    def step_count(self) -> int:
        if self.steps is not None and self.steps < 20:
            raise lab.BadValueError("--steps must be at least 20")
        return self.steps or (3000 if self.full else 200)


class EventSplit(NamedTuple):
    """`has_reference_results` is whether the claims on quality apply to these events and this training length."""

    train: list[Event]
    test: Event
    description: str
    has_reference_results: bool


@functools.lru_cache(2)
def _simulate_cached_event(particles: int, seed: int) -> Event:
    return Event(simulate_event(particles, rng=seed))


def load_events(config: Options) -> EventSplit:
    if not config.train or (config.test in config.train and not config.validate):
        raise lab.BadValueError("--train needs at least one event, and must not include that of --test")
    lab.status("Finding the likeliest helix through each hit")
    numbers = [*config.train, *([] if config.validate else [config.test])]
    if config.data is None:
        particles, has_reference_results = 9000 if config.full else 1200, True
        events = [_simulate_cached_event(particles, 1000 * config.seed + i) for i in range(len(numbers))]
        description = f"Simulated events of {particles:,} particles; --data reads TrackML events instead."
    else:
        if not Path(config.data).is_dir():
            raise lab.BadValueError(f"--data must be the directory that holds the events, not the file {config.data}")
        with config.name_flags_in_errors():
            tables = [read_event(config.data, number, **config.get_table_options()) for number in numbers]
        has_reference_results = config.full and numbers == [21000, 21001]
        if numbers_without_truth := [
            number for number, hits in zip(numbers, tables, strict=True) if "particle_id" not in hits
        ]:
            raise lab.BadValueError(f"event {numbers_without_truth[0]} has no truth, which training and scoring need")
        events = [Event(hits) for hits in tables]
        description = f"The pixel hits of TrackML events {', '.join(map(str, numbers))} (arXiv:1904.06778)."
    if config.validate:
        events[0], test = events[0].split()
    else:
        test = events.pop()
    if not test.interest.any() or test.particle_id.all():
        raise lab.BadValueError("the hits that are scored must include noise and a particle of interest")
    test_source = "reserved wedges of the first event" if config.validate else "a separate event"
    description += (
        f" Trained on {sum(map(len, events)):,} hits, and scored on {len(test):,} others, from {test_source}."
    )
    return EventSplit(events, test, description, has_reference_results)
