"""What each column of a report is called, and what it means."""

from typing import NamedTuple


class Column(NamedTuple):
    heading: str
    meaning: str
    better: int = -1
    """1 where higher is better, and 0 where neither is."""


TARGET = "within 1% of the objective of the reference, a design that was optimized before"
COLUMNS = {
    "median_calls": Column(
        "median calls",
        f"the solver calls to come {TARGET}, with those for making the start; never, if half of "
        "the pairs or more do not",
    ),
    "reached_target": Column("share at target", "the share of pairs that come that close", 1),
    "calls_to_target": Column(
        "calls to target",
        f"the mean calls to come {TARGET}, where a miss counts as the whole budget",
    ),
    "seconds_to_target": Column(
        "seconds to target",
        "the median time for that, with making the start; the solver has one core",
    ),
    "break_even": Column(
        "break-even",
        "the designs after which the time saved over the cold start has paid for data and training",
        0,
    ),
    "score": Column("score", "the mean of what the problem maximizes, for the refined designs", 1),
    "cog": Column("COG", "the gap to the reference's objective, summed over the optimizer's steps"),
    "cog_with_start": Column("COG from step 0", "the same with the start's own gap"),
    "fog": Column("FOG", "the gap at the last step"),
    "iog": Column("IOG", "the gap between the start's objective and the reference's"),
    "gap_after_2_calls": Column("gap after 2", "that gap at the second solver call"),
    "gap_after_5_calls": Column("gap after 5", "at the fifth"),
    "gap_after_10_calls": Column("gap after 10", "at the tenth"),
    "mmd": Column("MMD", "the maximum mean discrepancy between the starts and the references"),
    "dpp": Column("DPP", "the determinant of the starts' similarity matrix", 1),
    "violation": Column("volume error", "the mean distance of a start's volume from its target"),
    "vendi": Column("Vendi", "the effective number of distinct starts", 0),
    "diversity": Column(
        "diversity", "the root mean square difference between two samples for one case", 0
    ),
    "cond_sens": Column(
        "condition sensitivity",
        "that difference under another case's conditions and the same noise",
        0,
    ),
    "train_distance_ratio": Column(
        "training distance",
        "the distance to the nearest training design, as a ratio to the references' own; near "
        "zero, the model recalls its training set",
        0,
    ),
    "seconds": Column("seconds", "the time to sample one batch"),
    "samples_per_second": Column("samples/s", "the same as a rate", 1),
}


def explain(metrics: list[str]) -> str:
    """Sentences that let a caption stand alone."""
    columns = [COLUMNS[metric] for metric in metrics]
    text = " ".join(f"{c.heading[0].upper()}{c.heading[1:]}: {c.meaning}." for c in columns)
    if higher := [column.heading for column in columns if column.better > 0]:
        return f"{text} Higher is better for {' and '.join(higher)}."
    return text + " Lower is better." * any(column.better for column in columns)
