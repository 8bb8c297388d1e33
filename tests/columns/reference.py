"""A reference temporal memory that is built from sets. Permanences are integer hundredths.

Where the rules make a random choice, it takes the tested memory's choice and asserts that the rules allow it.
"""

import dataclasses


@dataclasses.dataclass
class Segment:
    id: int
    cell: int
    last_active: int
    synapses: dict = dataclasses.field(default_factory=dict)


class ReferenceMemory:
    def __init__(self, cells_per_column, **settings):
        self.cells_per_column, self.segments, self.clock, self.events = cells_per_column, [], 0, set()
        vars(self).update(settings)
        self.reset()

    def reset(self):
        self.active, self.winners, self.matching, self.active_segments = set(), set(), [], []

    def count_inputs(self, segment, min_permanence=0):
        return sum(source in self.active and value >= min_permanence for source, value in segment.synapses.items())

    def get_segments(self, cell):
        return [segment for segment in self.segments if segment.cell == cell]

    def adapt_segment(self, segment, active_change, inactive_change):
        changed = {
            s: min(v + (active_change if s in self.active else inactive_change), 100)
            for s, v in segment.synapses.items()
        }
        segment.synapses = {source: value for source, value in changed.items() if value > 0}
        if len(segment.synapses) < len(changed):
            self.events.add("synapse deleted")

    def learn(self, segment, actual_segments):
        self.adapt_segment(segment, self.increment, -self.decrement)
        candidates = self.winners - set(segment.synapses)
        new_count = max(min(self.sample_size - self.count_inputs(segment), len(candidates)), 0)
        weakest = sorted((value, source) for source, value in segment.synapses.items() if source not in self.winners)
        for _, source in weakest[: max(len(segment.synapses) + new_count - self.max_synapses, 0)]:
            del segment.synapses[source]
            self.events.add("synapse evicted")
        grown = candidates & set(actual_segments[segment.id].synapses)
        assert len(grown) == min(new_count, self.max_synapses - len(segment.synapses))
        segment.synapses |= dict.fromkeys(grown, self.initial_permanence)

    def create_segment(self, cell, actual_segments):
        if len(self.get_segments(cell)) == self.max_segments:
            self.segments.remove(min(self.get_segments(cell), key=lambda segment: (segment.last_active, segment.id)))
            self.events.add("segment evicted")
        self.segments.append(
            Segment(max(id for id in actual_segments if actual_segments[id].cell == cell), cell, self.clock)
        )
        return self.segments[-1]

    def step(self, columns, learn, actual_segments, actual_winners):
        """`actual_segments` maps ids to the tested memory's segments, after its own step."""
        active, winners, self.predicted, self.bursting = set(), set(), set(), set()
        for column in columns:
            cells = set(range(column * self.cells_per_column, (column + 1) * self.cells_per_column))
            learners = [segment for segment in self.active_segments if segment.cell in cells]
            if learners:
                cells = chosen = {segment.cell for segment in learners}
                self.predicted |= cells
            elif matching := [segment for segment in self.matching if segment.cell in cells]:
                learners = [min(matching, key=lambda segment: (-self.count_inputs(segment), segment.cell, segment.id))]
                chosen = {learners[0].cell}
            else:
                (winner,) = chosen = cells & actual_winners
                assert len(self.get_segments(winner)) == min(len(self.get_segments(cell)) for cell in cells)
                learners = [self.create_segment(winner, actual_segments)] if learn and self.winners else []
            self.bursting |= set() if cells & self.predicted else {column}
            active, winners = active | cells, winners | chosen
            for segment in learners if learn else ():
                self.learn(segment, actual_segments)
        for segment in self.matching if learn else ():
            if segment.cell // self.cells_per_column not in columns:
                self.adapt_segment(segment, -self.punishment, 0)
                if not segment.synapses:
                    self.segments.remove(segment)
                    self.events.add("segment deleted")
        self.active, self.winners, self.clock = active, winners, self.clock + learn
        self.matching = [s for s in self.segments if self.count_inputs(s) >= self.matching_threshold]
        self.active_segments = [
            s for s in self.segments if self.count_inputs(s, self.connected_permanence) >= self.activation_threshold
        ]
        for segment in self.active_segments if learn else ():
            segment.last_active = self.clock
