"""Generated histories of runs, edits, checkpoints and rewinds give what a plain NumPy model gives, to the bit."""

import copy
import itertools
import tempfile
from pathlib import Path

import numpy as np
import scipy.sparse
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import neurosim as ns
from neurosim.cells import ConstantSource
from tests.core.runtime.reference import MODULUS, Edge, Model, Node

NAMES = "abcde"
#: Selects among the items that exist when a rule runs, and seeds its values.
CHOICES = st.integers(0, 999)


class Cell(ns.Component):
    u: ns.Input
    x: ns.Output

    def __init__(self, x, rng):
        self.u, self.x, self.gain, self.rng = np.zeros_like(x), x, 1.0, rng

    def step(self):
        self.x[:] = (self.x + self.gain * self.u + np.floor(5 * self.rng.random())) % MODULUS


class Agent(ns.Component):
    others: ns.Neighbours
    x: ns.Output

    def __init__(self, x, rng):
        self.x, self.gain, self.rng = x, 1.0, rng

    def step(self):
        drive = 0.0
        for rank in range(len(self.others)):
            drive += (rank + 1) * self.others_weights[rank] * self.others[rank]
        self.x[:] = (self.x + self.gain * drive + np.floor(5 * self.rng.random())) % MODULUS


def select_item(items, choice):
    items = list(items)
    return items[choice % len(items)] if items else None


def draw_values(seed, *shape):
    return np.random.default_rng(seed).integers(0, 7, shape).astype(float)


class Histories(RuleBasedStateMachine):
    """`timeline` has the model at each tick that the debugger can go to."""

    def __init__(self):
        super().__init__()
        self.directory, self.serials = tempfile.TemporaryDirectory(), itertools.count()
        self.path = Path(self.directory.name) / "run.npz"
        self.model, self.saved_model, self.snapshots = Model(), None, []

    def teardown(self):
        self.directory.cleanup()

    @initialize(compiled=st.booleans(), interval=st.sampled_from([None, 0, 1, 3]), seed=CHOICES)
    def create_network(self, compiled, interval, seed):
        """`interval` is that of the debugger's snapshots: None for its default, and 0 for no debugger."""
        self.interval, rng = interval, np.random.default_rng(seed)
        self.attach_scheduler(ns.Scheduler(ns.Network(), compiled=compiled))
        for node_type in "cell", "source", "cell":
            self.add_component(node_type, int(rng.integers(1, 3)), 1, seed, rng.random() < 0.5)
        for delay in 0, 1, 2:
            self.connect_ports(*rng.integers(0, 999, 3), delay, "number", False)

    def attach_scheduler(self, sim):
        self.sim, self.net = sim, sim.network
        self.debugger = None if self.interval == 0 else ns.Debugger(sim, every=self.interval)
        self.timeline = {}
        self.record_current_state()

    def record_current_state(self):
        """Call this wherever the scheduler has linked the network."""
        self.model.resize_delay_lines()
        self.timeline[self.model.tick] = copy.deepcopy(self.model)

    def truncate_timeline(self):
        self.timeline = {tick: model for tick, model in self.timeline.items() if tick <= self.model.tick}

    def advance_model(self, tick_count, inputs=None, clamp=None):
        """One tick at a time, so that comparing with it also shows that splitting a run changes nothing."""
        self.truncate_timeline()
        self.model.run(0)
        trace = {name: [] for name in self.model.nodes}
        for index in range(tick_count):
            self.record_current_state()
            signals = ({name: rows[index:] for name, rows in (by_name or {}).items()} for by_name in (inputs, clamp))
            for name, rows in self.model.run(1, *signals).items():
                trace[name] += rows
        self.record_current_state()
        return trace

    def get_names(self, *node_types):
        return [name for name, node in self.model.nodes.items() if node.node_type in node_types]

    def get_size(self, name):
        return len(self.model.nodes[name].fields["x"])

    @precondition(lambda self: len(self.model.nodes) < len(NAMES))
    @rule(
        node_type=st.sampled_from(["cell", "agent", "source"]),
        size=st.integers(1, 2),
        every=st.integers(1, 3),
        seed=CHOICES,
        shares_generator=st.booleans(),
    )
    def add_component(self, node_type, size, every, seed, shares_generator):
        name = next(name for name in NAMES if name not in self.model.nodes)
        fields = {"x": draw_values(seed, 1 if node_type == "agent" else size)}
        if node_type == "source":
            component = ConstantSource(fields["x"])
        else:
            holder = select_item(self.get_names("cell", "agent"), seed) if shares_generator else None
            rng = self.net[holder].rng if holder else np.random.default_rng(seed)
            component = (Cell if node_type == "cell" else Agent)(fields["x"], rng)
            fields["rng"] = self.model.nodes[holder].fields["rng"] if holder else np.random.default_rng(seed)
            fields |= {"gain": 1.0, "u": np.zeros(size)} if node_type == "cell" else {"gain": 1.0}
        self.net.add(name, component, every=every)
        self.model.nodes[name] = Node(next(self.serials), node_type, every, fields)
        self.truncate_timeline()

    @precondition(lambda self: len(self.model.nodes) > 1)
    @rule(choice=CHOICES)
    def remove_component(self, choice):
        self.net.remove(name := select_item(self.model.nodes, choice))
        self.model.remove_node(name)
        self.truncate_timeline()

    @precondition(lambda self: self.get_names("cell", "agent"))
    @rule(
        source_choice=CHOICES,
        target_choice=CHOICES,
        seed=CHOICES,
        delay=st.integers(0, 4),
        weight_format=st.sampled_from(["number", "dense", "sparse"]),
        is_named=st.booleans(),
    )
    def connect_ports(self, source_choice, target_choice, seed, delay, weight_format, is_named):
        target = select_item(self.get_names("cell", "agent"), target_choice)
        is_agent = self.model.nodes[target].node_type == "agent"
        sources = (name for name in self.model.nodes if not is_agent or self.get_size(name) == 1)
        source = select_item(sources, source_choice)
        shape = self.get_size(target), self.get_size(source)
        is_number = is_agent or (weight_format == "number" and shape[0] == shape[1])
        weights = draw_values(seed, *() if is_number else shape) - 3
        delay = delay or int(self.model.has_undelayed_path(target, source))
        name = f"w{next(self.serials)}" if is_named else None
        argument = (
            scipy.sparse.csr_array(weights) if weight_format == "sparse" and not (is_number or is_named) else weights
        )
        self.net.connect(source, target, argument, delay, name)
        self.model.edges.append(Edge(source, target, weights, delay, name))
        self.truncate_timeline()

    @precondition(lambda self: self.model.edges)
    @rule(choice=CHOICES)
    def disconnect_ports(self, choice):
        edge = select_item(self.model.edges, choice)
        if edge.name:
            self.net.remove(edge.name)
            self.model.remove_edges(lambda other: other.name == edge.name)
        else:
            self.net.disconnect(edge.source, edge.target)
            self.model.remove_edges(lambda other: (other.source, other.target) == (edge.source, edge.target))
        self.truncate_timeline()

    @rule(choice=CHOICES, field=st.sampled_from(["x", "u", "gain", "rng"]), seed=CHOICES, in_place=st.booleans())
    def edit_field(self, choice, field, seed, in_place):
        name = select_item(self.model.nodes, choice)
        component, fields = self.net[name], self.model.nodes[name].fields
        if (field := field if field in fields else "x") == "rng":
            assert component.rng.random() == fields["rng"].random()
        elif field == "gain":
            component.gain = fields["gain"] = float(seed % 4)
        else:
            fields[field] = draw_values(seed, self.get_size(name))
            if in_place:
                getattr(component, field)[:] = fields[field]
            else:
                setattr(component, field, fields[field])
        self.truncate_timeline()

    @precondition(lambda self: any(edge.name for edge in self.model.edges))
    @rule(choice=CHOICES, seed=CHOICES)
    def edit_weights(self, choice, seed):
        edge = select_item((edge for edge in self.model.edges if edge.name), choice)
        self.net[edge.name].weights = edge.weights = draw_values(seed, *np.shape(edge.weights))
        self.truncate_timeline()

    @rule(tick_count=st.integers(1, 9), fed=st.none() | CHOICES, clamped=st.none() | CHOICES, records=st.booleans())
    def run_ticks(self, tick_count, fed, clamped, records):
        inputs, clamp = {}, {}
        for signals, names, choice in (inputs, self.get_names("cell"), fed), (clamp, self.model.nodes, clamped):
            if choice is not None and (name := select_item(names, choice)):
                signals[name] = draw_values(choice, tick_count, self.get_size(name))
        trace = self.sim.run(
            tick_count,
            inputs={f"{name}.u": rows for name, rows in inputs.items()},
            clamp={f"{name}.x": rows for name, rows in clamp.items()},
            record=[f"{name}.x" for name in self.model.nodes] if records else None,
        )
        expected = self.advance_model(tick_count, inputs, clamp)
        for name in expected if records else ():
            np.testing.assert_array_equal(trace[f"{name}.x"], expected[name], name)

    @rule(tick_count=st.integers(1, 6))
    def step_ticks(self, tick_count):
        for _ in range(tick_count):
            self.sim.step()
        self.advance_model(tick_count)

    @rule(stage_count=st.integers(1, 5), reloads=st.booleans())
    def pause_inside_a_tick(self, stage_count, reloads):
        for _ in range(stage_count):
            if self.sim.tick == self.model.tick:
                self.sim.step_stage()
        if reloads:
            self.sim.save(path := self.path.with_name("paused.npz"))
            self.sim = ns.load(path)
        if self.sim.tick == self.model.tick:
            self.sim.step()
        self.advance_model(1)
        if reloads:
            self.attach_scheduler(self.sim)

    @rule()
    def save_checkpoint(self):
        self.sim.save(self.path)
        self.model.resize_delay_lines()
        self.saved_model = copy.deepcopy(self.model)

    @precondition(lambda self: self.saved_model)
    @rule()
    def load_checkpoint(self):
        self.model = copy.deepcopy(self.saved_model)
        self.attach_scheduler(ns.load(self.path))

    @rule()
    def take_snapshot(self):
        self.model.resize_delay_lines()
        self.snapshots.append((self.sim.snapshot(), copy.deepcopy(self.model)))

    def get_restorable_snapshots(self):
        return [pair for pair in self.snapshots if pair[1].get_owners() == self.model.get_owners()]

    @precondition(lambda self: self.get_restorable_snapshots())
    @rule(choice=CHOICES)
    def restore_snapshot(self, choice):
        snapshot, model = select_item(self.get_restorable_snapshots(), choice)
        self.sim.restore(snapshot)
        self.model.restore(model)
        self.timeline = {}

    @rule()
    def reset_scheduler(self):
        self.sim.reset()
        self.model.reset()
        self.timeline = {}

    @precondition(lambda self: self.debugger)
    @rule(choice=CHOICES)
    def go_to_tick(self, choice):
        self.record_current_state()
        self.debugger.goto(tick := select_item(sorted(self.timeline), choice))
        self.model = copy.deepcopy(self.timeline[tick])

    @invariant()
    def check_state(self):
        assert (self.sim.tick, list(self.net)) == (self.model.tick, list(self.model.nodes))
        for name, node in self.model.nodes.items():
            for field, expected in node.fields.items():
                actual = getattr(self.net[name], field)
                if field == "rng":
                    assert actual.bit_generator.state == expected.bit_generator.state, name
                else:
                    np.testing.assert_array_equal(actual, expected, f"{name}.{field}")
        for edge in (edge for edge in self.model.edges if edge.name):
            np.testing.assert_array_equal(self.net[edge.name].weights, edge.weights, edge.name)


TestHistories = Histories.TestCase
TestHistories.settings = settings(stateful_step_count=30, report_multiple_bugs=False)
