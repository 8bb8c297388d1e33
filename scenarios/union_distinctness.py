"""The unions of different learned sequences overlap little more than chance, however many there are.

Numenta's second union pooler experiment (2015). A temporal memory makes two passes over up to 3,000 sequences of 13
random patterns. Distinctness is the mean overlap between the final unions of two sequences, so lower is more distinct.
"""

import dataclasses

import numpy as np

import neurosim as ns
from neurosim import lab
from neurosim.scenarios import _union
from neurosim.scenarios._union import LENGTH

DATA = None
#: For each number of columns, the range of the mean overlap from ten sequences up.
ACCEPTED_RANGES = {1024: (40, 47), 2048: (81, 92)}
LEARNED_UNLEARNED_OVERLAP = 126


@dataclasses.dataclass
class Config(lab.Options):
    sequences: tuple[int, ...] | None = None
    """The numbers of sequences: by default 2 6 10 100 300, or 2 6 10 100 1000 3000 with --full."""
    passes: int = 2
    """The number of training passes over the sequences."""


def build(config: Config) -> ns.Network:
    return _union.build_network(10, 2048, 8, config.seed)


def run_trial(size: int, sequences: int, passes: int, rng: np.random.Generator) -> dict[str, float]:
    net, ticks = _union.build_network(sequences, size, 8, rng), sequences * LENGTH
    _union.train_memory(net, passes * ticks)
    trace = ns.Scheduler(net).run(ticks, record=["pooler.union", *_union.LEARNING_CHECK_FIELDS], learn=False)
    unions = trace["pooler.union"].values[LENGTH - 1 :: LENGTH].astype(np.float32)
    pairs = (unions @ unions.T)[np.triu_indices(sequences, 1)].astype(float)
    return {"mean": pairs.mean(), "sd": pairs.std(), "max": pairs.max(), **_union.count_learning_faults(net, trace)}


def average_trials(size: int, sequences: int, passes: int, rng: np.random.Generator) -> dict[str, float]:
    """Average three trials below 30 sequences, which give few pairs."""
    trials = [run_trial(size, sequences, passes, rng) for _ in range(3 if sequences < 30 else 1)]
    return {name: float(np.mean([result[name] for result in trials])) for name in trials[0]}


def run(config: Config) -> lab.Report:
    counts = sorted(set(config.sequences or (2, 6, 10, 100, *((1000, 3000) if config.full else (300,)))))
    if counts[0] < 2:
        raise lab.BadValueError("--sequences must each be at least 2, to make a pair")
    report = lab.Report("Distinctness of unions", f"Up to {counts[-1]:,} random sequences, at 8 cells per column.")
    # The longest trials start first.
    grid = {"sequences": counts[::-1], "size": list(ACCEPTED_RANGES)[::-1], "passes": [config.passes]}
    results = _union.run_sweep(config, average_trials, grid).squeeze(["passes", "repeat"])
    results = results.sortby(["size", "sequences"]).transpose("size", "sequences")
    _union.claim_learned(report, results["bursting"].sum(), results["wrong_cell_count"].sum())

    figure, axes = lab.subplots(1, 2, sharey=True)
    for ax, (size, (low, high)) in zip(axes, ACCEPTED_RANGES.items(), strict=True):
        size_results = results.sel(size=size)
        report.metric(f"distinctness_{size}", size_results["mean"][-1])
        report.metric(f"overlap_max_{size}", size_results["max"][-1])
        chance = report.metric(f"chance_{size}", (size // 5) ** 2 / size)
        for count in (count for count in counts if count >= 10):
            name = f"Mean overlap of {count:,} sequences on {size:,} columns"
            report.claim(name, size_results["mean"].sel(sequences=count), source="measured", at_least=low, at_most=high)
        ax.errorbar(counts, size_results["mean"], size_results["sd"], marker="o", capsize=3, label="mean ± SD")
        ax.plot(counts, size_results["max"], marker="^", label="largest")
        ax.axhline(chance, linestyle="--", color="grey", label="chance")
        ax.set(xscale="log", xlabel="sequences", title=f"{size:,} columns")
        ax.set_xticks(counts, [f"{count:,}" for count in counts])
        ax.minorticks_off()
    axes[0].set(ylabel="columns shared by two unions", ylim=(0, 1.1 * results["max"].max()))
    axes[0].legend(loc="upper left")

    small, large = (report.metrics[f"distinctness_{size}"] for size in ACCEPTED_RANGES)
    name = "Two sequences overlap less than one sequence learned and unlearned"
    report.claim(name, large, source="published", at_most=LEARNED_UNLEARNED_OVERLAP)
    if counts[-1] >= 10:
        report.claim("Twice the columns give twice the overlap", large / small, source="published", near=2, within=0.2)
    if counts[-1] >= 50 * counts[0]:
        increase = (results["max"][:, -1] - results["max"][:, 0]).min()
        report.claim("Rise of the largest overlap, fewest to most sequences", increase, source="published", at_least=1)
    report.section("Overlap")
    report.figure(
        "distinctness",
        figure,
        "Overlap between all pairs of final unions. Below 30 sequences, a point is the mean of three trials.",
    )
    report.say(
        f"The mean overlap is {small:.1f} on 1,024 columns and {large:.1f} on 2,048, where random sets of the same "
        f"size would share {report.metrics['chance_1024']:.1f} and {report.metrics['chance_2048']:.1f}. So the "
        "doubling follows from the size of the unions, and the largest overlap grows because there are more pairs."
    )
    table = results[["mean", "sd", "max"]].reset_coords(drop=True).to_dataframe().round(1).reset_index()
    report.table(table.rename(columns={"size": "columns", "sd": "SD", "max": "largest"}), "The points of the figure.")
    return report


if __name__ == "__main__":
    lab.script()
