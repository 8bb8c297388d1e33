"""The balanced network in Brian2's C++ standalone mode. It runs in Brian2's own interpreter, without neurosim.

It builds the program in the directory that holds ``connectivity.npz``. Then, for each line that it reads, it runs the
program and prints the seconds of the simulation loop alone, by Brian2's own clock, and the mean rate after 100 ms.
"""

import sys
from pathlib import Path

import brian2 as b
import numpy as np
from brian2 import Hz, ms, mV

directory = Path(sys.argv[1])
b.set_device("cpp_standalone", build_on_run=False)
b.defaultclock.dt = 0.1 * ms
b.seed(0)
connectivity = np.load(directory / "connectivity.npz")
size, sources, targets = len(connectivity["v"]), connectivity["sources"], connectivity["targets"]
cells = b.NeuronGroup(
    size,
    "dv/dt = -v / (20 * ms) : volt (unless refractory)",
    threshold="v >= 20 * mV",
    reset="v = 10 * mV",
    refractory=2.1 * ms,  # Brian2 counts the step of the spike itself.
    method="exact",
)
cells.v = connectivity["v"] * mV
net = b.Network(cells, b.PoissonInput(cells, "v", 1000, 20 * Hz, 0.1 * mV), spikes := b.SpikeMonitor(cells))
is_excitatory = sources < 0.8 * size
for mask, jump in (is_excitatory, "0.1"), (~is_excitatory, "-0.5"):
    # Input comes before the threshold test, as in neurosim, so the spikes are already delayed by one step.
    synapses = b.Synapses(cells, cells, on_pre=f"v += {jump} * mV", delay=1.4 * ms)
    synapses.connect(i=sources[mask], j=targets[mask])
    net.add(synapses)
net.schedule = ["start", "groups", "synapses", "thresholds", "resets", "end"]
net.run(1000 * ms)
b.device.build(str(directory / "program"), run=False, with_output=False)
for _ in sys.stdin:
    b.device.run(with_output=False)
    print(b.device._last_run_time, np.count_nonzero(spikes.t >= 100 * ms) / size / 0.9, flush=True)
