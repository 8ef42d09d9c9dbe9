"""`python -m benchmarks [NAME...]` prints the tables of docs/speed.md. It fails on disagreement or a missed target."""

import sys

from benchmarks import commands, fmri, group, growth, ieeg, language, preprocessing, shapes
from benchmarks.timing import CORES, memory_peak, product_peak

STEPS = (
    *(preprocessing.raw, fmri.glm, fmri.searchlights, group.clusters, group.tfce),
    *(ieeg.hfbb, ieeg.ridge, ieeg.null, language.gpt2, language.word2vec),
)


def print_comparisons(steps):
    """Returns what failed."""
    print("\n| Step | Baseline | Share run | Baseline, s | Cortexicon, s | Ratio | Target | Of the peak | Agreement |")
    print("|---|---|--:|--:|--:|--:|--:|--:|---|")
    failed = []
    for row in (row for step in steps for row in step()):
        ratio = row.baseline_s / row.own_s
        print(
            f"| {row.step} | {row.baseline} | {100 * row.share:.3g}% | {row.baseline_s:.0f} | {row.own_s:.2f} "
            f"| {ratio:.{int(ratio < 10)}f}x | {row.target:g}x | {row.of_peak} | {row.agreement} |",
            flush=True,
        )
        if not row.agrees:
            failed.append(f"{row.step}: the results disagree")
        if ratio < row.target:
            failed.append(f"{row.step}: under its target")
    return failed


TABLES = {
    "steps": (print_comparisons, STEPS),
    "shapes": (print_comparisons, shapes.SHAPES),
    "commands": (commands.print_table, commands.JOBS),
    "growth": (growth.print_table, growth.AXES),
}


def main(names):
    """A name is a table's, or that of some of its rows."""
    known = [name for table, (_, parts) in TABLES.items() for name in (table, *(part.__name__ for part in parts))]
    if unknown := set(names) - set(known):
        return f"There is no {', '.join(unknown)}. Choose from {', '.join(known)}."
    print(f"{CORES} cores: {product_peak() / 1e9:.0f} GFLOP/s in float32, {memory_peak() / 1e9:.0f} GB/s of memory")
    failed = []
    for table, (print_table, parts) in TABLES.items():
        if chosen := [part for part in parts if not names or {table, part.__name__} & set(names)]:
            failed += print_table(chosen)
    return "\n".join(failed) or 0


sys.exit(main(sys.argv[1:]))
