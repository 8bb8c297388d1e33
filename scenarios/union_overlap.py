"""A union pooler represents a learned sequence differently from the same sequence unlearned.

Numenta's first union pooler experiment (2015). Ten sequences of 13 random patterns go through a temporal memory into
an untrained union pooler, before the memory has learned and after five passes. The two unions are then intersected.
"""

import dataclasses

import numpy as np

import neurosim as ns
from neurosim import columns, lab
from neurosim.scenarios import _union
from neurosim.scenarios._union import LENGTH

DATA = None
SIZE, SEQUENCES, WINNERS, UNION = 2048, 10, 40, 409
#: For each number of cells per column: the published overlap, and the range that counts as reproducing it.
PUBLISHED = {8: (126, 121, 138), 32: (112.5, 106, 121)}


@dataclasses.dataclass
class Config(lab.Options):
    passes: int = 5
    """The number of training passes over the sequences."""
    runs: int | None = None
    """The number of runs to average: by default 3, or 12 with --full."""


def build(config: Config) -> ns.Network:
    return _union.build_network(SEQUENCES, SIZE, 8, config.seed)


def compare_unions(cells: int, passes: int, rng: np.random.Generator) -> dict[str, object]:
    """One network serves both conditions, so the pooler's synapses are the same in both."""
    net, ticks = _union.build_network(SEQUENCES, SIZE, cells, rng), SEQUENCES * LENGTH
    sim = ns.Scheduler(net)
    before = sim.run(ticks, record="pooler.union", learn=False)
    sim.run(passes * ticks)
    after = sim.run(ticks, record=["pooler.union", *_union.LEARNING_CHECK_FIELDS], learn=False)
    unlearned, learned = (trace["pooler.union"].values.reshape(SEQUENCES, LENGTH, SIZE) for trace in (before, after))
    return {
        "unlearned": unlearned.sum(-1).mean(0),
        "learned": learned.sum(-1).mean(0),
        "overlap": (unlearned & learned).sum(-1).mean(0),
        "largest": max(unlearned.sum(-1).max(), learned.sum(-1).max()),
        **_union.count_learning_faults(net, after),
    }


def report_activity(config: Config, report: lab.Report) -> None:
    sim = ns.Scheduler(build(config))
    figure, axes = lab.subplots(2, 2, sharey="row", sharex="col", size=(9, 5))
    fields = ["memory.active_cells", "memory.predicted_active_cells", "pooler.union"]
    before = sim.run(2 * LENGTH, record=fields, learn=False)
    sim.run((config.passes * SEQUENCES + SEQUENCES - 2) * LENGTH)
    after = sim.run(2 * LENGTH, record=fields, learn=False)
    for (raster, growth), trace, title in zip(axes.T, (before, after), ("Before", "After"), strict=True):
        columns.plot_activity(trace, ax=raster).set_ylim(0, 1024)
        raster.set_title(f"{title} learning", loc="left")
        columns.plot_union_growth(trace, ax=growth, marker=".")
    for ax in axes.flat:
        ax.label_outer()
    axes[0, 0].get_legend().remove()
    report.section("Inside the network")
    caption = (
        "Two sequences at 8 cells per column: the first 1,024 cells, and the union. All cells of a column burst until "
        "the memory has learned. Then one fires, except on a sequence's first pattern."
    )
    report.figure("activity", figure, caption)


def run(config: Config) -> lab.Report:
    runs = (12 if config.full else 3) if config.runs is None else config.runs
    report = lab.Report("Learned and unlearned unions", f"{runs} runs, each on {SEQUENCES} new random sequences.")
    grid = {"cells": list(PUBLISHED), "passes": [config.passes]}
    results = _union.run_sweep(config, compare_unions, grid, runs).squeeze("passes")
    _union.claim_learned(report, results["bursting"].sum(), results["wrong_cell_count"].sum())
    largest = report.metric("union_size_max", results["largest"].max())
    report.claim("The union fills 20% of the columns, rounded down", largest, source="theory", near=UNION, within=0)
    chance = report.metric("overlap_chance", UNION**2 / SIZE)
    shared_start_chance = report.metric(
        "overlap_chance_after_shared_start", WINNERS + (UNION - WINNERS) ** 2 / (SIZE - WINNERS)
    )

    figure, (sizes, overlaps) = lab.subplots(1, 2)
    steps, rows = np.arange(1, LENGTH + 1), []
    for cells, (published, low, high) in PUBLISHED.items():
        mean = results.sel(cells=cells).mean("repeat")
        final = report.metric(f"overlap_{cells}_cells", mean["overlap"][-1])
        name = f"Final overlap at {cells} cells per column is near the published {published}"
        report.claim(name, final, source="published", at_least=low, at_most=high)
        average = float(mean["overlap"].mean())
        rows.append({"cells": cells, "final": final, "published": published, "chance": chance, "all steps": average})
        (line,) = overlaps.plot(steps, mean["overlap"], marker=".", label=f"{cells} cells")
        overlaps.plot(LENGTH, published, "o", fillstyle="none", color=line.get_color())
    for condition, style in ("learned", "k-"), ("unlearned", "kx"):
        sizes.plot(steps, results[condition].mean(["cells", "repeat"]), style, linewidth=1, label=condition)
    overlaps.plot(steps, results["learned"].mean(["cells", "repeat"]) ** 2 / SIZE, "--", color="grey", label="chance")
    for ax, label in (sizes, "columns in the union"), (overlaps, "columns in both unions"):
        ax.set(xlabel="step in the sequence", ylabel=label, ylim=0)
        ax.legend()
    report.section("Overlap")
    report.table(rows, "Columns that the two unions share at the last step, and on average over all steps.")
    report.figure("overlap", figure, "Growth of the unions, and their overlap. The rings are the published figures.")
    report.say(
        f"Most of the overlap says nothing about learning. Two unrelated unions share {chance:.0f} columns by chance. "
        f"A sequence's first pattern bursts whether it is learned or not, which puts the same {WINNERS} columns into "
        f"both unions and raises that to {shared_start_chance:.0f}. The remainder, "
        f"{rows[0]['final'] - shared_start_chance:.0f} at 8 cells and {rows[1]['final'] - shared_start_chance:.0f} at "
        "32, arises because the predicted cells are among those that would burst."
    )
    report_activity(config, report)
    return report


if __name__ == "__main__":
    lab.script()
