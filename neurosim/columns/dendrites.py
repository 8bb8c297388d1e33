"""The temporal memory's segments and synapses: their storage, their learning rule and the counting of their inputs."""

import numpy as np

from neurosim.columns.patterns import find_at_least
from neurosim.columns.ragged_array import RaggedArray, compute_capacity, resize_fields
from neurosim.columns.synapses import count_active_synapses, count_connected_inputs, find_index, update_levels
from neurosim.core.model.component import Component
from neurosim.core.util.type_aliases import Array

NONE = -1
#: The arrays of `Dendrites` that have an entry for each slot.
_SEGMENT_FIELDS = (
    *("cell", "next_segment", "segment_id", "last_active", "connected_counts", "unconnected_counts"),
    *("input_counts", "matching", "is_active"),
)


class Dendrites(Component):
    """Segments are stored in numbered slots, which are reused.

    Attributes
    ----------
    synapses
        For each segment, the source cell and the permanence level of each synapse, interleaved.
    targets
        For each cell, the segments on which it has a synapse.
    cell, next_segment, newest_segment
        A linked list for each cell: each segment's cell, that cell's next older segment, and each cell's newest one.
        Free slots are linked by `next_segment` too, starting from `first_free_slot`.
    segment_id, last_active
        A number that is never reused, and the value of `clock` when the segment was created or last active.
    connected_counts, unconnected_counts
        The number of each segment's synapses that do and don't reach `connected_level`.
    input_counts, matching, is_active
        From the last `count_inputs`: each segment's number of synapses from active cells, the matching segments (the
        first `matching_count` entries), and whether each of those is active.
    """

    def __init__(self, cell_count: int, max_segments: int, max_synapses: int) -> None:
        self.max_segments, self.max_synapses = max_segments, max_synapses
        self.synapses, self.targets = RaggedArray(0), RaggedArray(cell_count)
        self.newest_segment, self.segment_counts = np.full(cell_count, NONE, np.int32), np.zeros(cell_count, np.int32)
        self.cell, self.next_segment = np.zeros(0, np.int32), np.zeros(0, np.int32)
        self.segment_id, self.last_active = np.zeros(0, np.int64), np.zeros(0, np.int64)
        self.input_counts = np.zeros(0, np.min_scalar_type(max_synapses))
        self.connected_counts, self.unconnected_counts = self.input_counts.copy(), self.input_counts.copy()
        self.connected_level = 0
        self.matching, self.is_active = np.zeros(0, np.int32), np.zeros(0, bool)
        self.slot_count = self.created_count = self.clock = self.matching_count = self.active_segment_count = 0
        self.first_free_slot = NONE
        self._is_source, self._candidates = np.zeros(cell_count, bool), np.zeros(cell_count, np.int32)

    def get_required_capacity(self, column_count: int, winners: Array) -> tuple[int, int]:
        """Upper bounds on the free synapse and target items that a step with `column_count` active columns uses."""
        learner_count, target_items = column_count + self.active_segment_count, 0
        for cell in winners:
            target_items += self.targets.get_required_capacity(cell, learner_count)
        return learner_count * (4 * self.max_synapses + 16), target_items

    def has_capacity(self, column_count: int, winners: Array) -> bool:
        synapse_items, target_items = self.get_required_capacity(column_count, winners)
        free_slots = len(self.cell) - self.slot_count
        return (
            column_count <= free_slots
            and synapse_items <= self.synapses.get_free_count()
            and target_items <= self.targets.get_free_count()
        )

    def reserve_capacity(self, column_count: int, winners: Array) -> None:
        synapse_items, target_items = self.get_required_capacity(column_count, winners)
        if len(self.cell) < self.slot_count + column_count + self.slot_count // 4:
            size = compute_capacity(self.slot_count + column_count, 2**11)
            resize_fields(self.synapses, size, "start", "length", "capacity")
            resize_fields(self, size, *_SEGMENT_FIELDS)
        self.synapses.reserve_capacity(int(synapse_items))
        self.targets.reserve_capacity(int(target_items))

    def count_inputs(
        self,
        cells: Array,
        active: Array,
        connected_level: int,
        matching_threshold: int,
        activation_threshold: int,
        advance_clock: bool,
    ) -> None:
        """Find the matching and active segments, given the active cells as indices and as a 0/1 array."""
        inputs = self.input_counts[: self.slot_count]
        count_active_synapses(self.targets.items, self.targets.start, self.targets.length, cells, inputs)
        matching_segments, active_count = find_at_least(inputs, matching_threshold, self.matching), 0
        self.clock += advance_clock
        if connected_level != self.connected_level:
            self.connected_level = connected_level
            for slot in range(self.slot_count):
                self.recount_synapses(slot)
        for i, segment in enumerate(matching_segments):
            # Bounds on the connected inputs nearly always decide this without reading the synapses.
            is_active = min(inputs[segment], self.connected_counts[segment]) >= activation_threshold and (
                inputs[segment] >= activation_threshold + np.int64(self.unconnected_counts[segment])
                or count_connected_inputs(self.synapses.get_row(segment), active, connected_level)
                >= activation_threshold
            )
            self.is_active[i] = is_active
            active_count += is_active
            if advance_clock and is_active:
                self.last_active[segment] = self.clock
        self.matching_count, self.active_segment_count = len(matching_segments), active_count

    def recount_synapses(self, segment: int) -> None:
        """Recompute a segment's entries in `connected_counts` and `unconnected_counts`."""
        synapses, connected_count = self.synapses.get_row(segment), 0
        for i in range(1, len(synapses), 2):
            connected_count += synapses[i] >= self.connected_level
        self.connected_counts[segment] = connected_count
        self.unconnected_counts[segment] = len(synapses) // 2 - connected_count

    def adjust_counts(self, segment: int, level: int, change: int) -> None:
        """Update the counts after `change` synapses of this level were added, or removed if it is negative."""
        counts = self.connected_counts if level >= self.connected_level else self.unconnected_counts
        counts[segment] = np.int64(counts[segment]) + change

    def create_segment(self, cell: int) -> int:
        """Return a new, empty segment. A full cell first loses its least recently active one, the oldest in a tie."""
        if self.segment_counts[cell] >= self.max_segments:
            least_recent = segment = self.newest_segment[cell]
            for _ in range(self.segment_counts[cell]):
                if self.last_active[segment] <= self.last_active[least_recent]:
                    least_recent = segment
                segment = self.next_segment[segment]
            self.destroy_segment(least_recent)
        if self.first_free_slot == NONE:
            slot = self.slot_count
            self.slot_count += 1
        else:
            slot = self.first_free_slot
            self.first_free_slot = int(self.next_segment[slot])
        self.cell[slot], self.segment_id[slot] = cell, self.created_count
        self.last_active[slot] = self.clock
        self.next_segment[slot], self.newest_segment[cell] = self.newest_segment[cell], slot
        self.segment_counts[cell] += 1
        self.created_count += 1
        return slot

    def destroy_segment(self, segment: int) -> None:
        for i in range(self.synapses.length[segment] - 2, -1, -2):
            self.remove_synapse(segment, i)
        cell = self.cell[segment]
        previous = self.newest_segment[cell]
        if previous == segment:
            self.newest_segment[cell] = self.next_segment[segment]
        else:
            for _ in range(self.segment_counts[cell]):
                if self.next_segment[previous] == segment:
                    self.next_segment[previous] = self.next_segment[segment]
                    break
                previous = self.next_segment[previous]
        self.segment_counts[cell] -= 1
        self.cell[segment], self.next_segment[segment] = NONE, self.first_free_slot
        self.first_free_slot = int(segment)

    def remove_synapse(self, segment: int, i: int) -> None:
        """Delete the synapse at offset i of the segment's row, by moving the last synapse there."""
        synapses = self.synapses.get_row(segment)
        source = synapses[i]
        self.adjust_counts(segment, synapses[i + 1], -1)
        targets = self.targets.get_row(source)
        targets[find_index(targets, segment)] = targets[-1]
        self.targets.length[source] -= 1
        synapses[i], synapses[i + 1] = synapses[-2], synapses[-1]
        self.synapses.length[segment] -= 2

    def adapt_segment(self, segment: int, active: Array, active_change: int, inactive_change: int) -> int:
        """Change each level, delete the synapses that reach 0, and return the number from active cells."""
        synapses = self.synapses.get_row(segment)
        input_count, connected_count, any_zero = update_levels(
            synapses, active, active_change, inactive_change, self.connected_level
        )
        self.connected_counts[segment] = connected_count
        self.unconnected_counts[segment] = len(synapses) // 2 - connected_count
        for i in range(len(synapses) - 2 if any_zero else -1, -1, -2):
            if synapses[i + 1] <= 0:
                self.remove_synapse(segment, i)
        return input_count

    def punish_segment(self, segment: int, active: Array, decrement: int) -> None:
        self.adapt_segment(segment, active, -decrement, 0)
        if not self.synapses.length[segment]:
            self.destroy_segment(segment)

    def grow_synapses(
        self, segment: int, new_count: int, winners: Array, is_winner: Array, level: int, rng: np.random.Generator
    ) -> None:
        """Add up to `new_count` synapses, from random winners that are not yet sources of the segment."""
        sources = self.synapses.get_row(segment)[::2]
        is_source, candidates, candidate_count = self._is_source, self._candidates, 0
        for source in sources:
            is_source[source] = True
        for cell in winners:
            candidates[candidate_count] = cell
            candidate_count += 0 if is_source[cell] else 1
        for source in sources:
            is_source[source] = False
        new_count = min(new_count, candidate_count)
        for _ in range(len(sources) + new_count - self.max_synapses):
            self.remove_weakest_synapse(segment, is_winner)
        new_count = min(new_count, self.max_synapses - int(self.synapses.length[segment]) // 2)
        synapses, targets = self.synapses.items[self.synapses.extend_row(segment, 2 * new_count) :], self.targets
        self.adjust_counts(segment, level, new_count)
        for i in range(new_count):
            choice = i + int(rng.random() * (candidate_count - i))
            source, candidates[choice] = candidates[choice], candidates[i]
            synapses[2 * i], synapses[2 * i + 1] = source, level
            targets.items[targets.extend_row(source, 1)] = segment

    def remove_weakest_synapse(self, segment: int, is_protected: Array) -> None:
        """Delete the weakest synapse whose source is not protected. A tie selects the lowest source."""
        synapses, weakest = self.synapses.get_row(segment), NONE
        for i in range(0, len(synapses), 2):
            if not is_protected[synapses[i]]:
                if weakest == NONE or (synapses[i + 1], synapses[i]) < (synapses[weakest + 1], synapses[weakest]):
                    weakest = i
        if weakest != NONE:
            self.remove_synapse(segment, weakest)
