"""The answers to every question in every region, as rows of tidy tables."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from pipelines.arrays import Bools, Floats, Indices
from pipelines.fmri.questions import Question, Rows, Score, Study
from pipelines.fmri.regions import random_subsets, score
from pipelines.options import Correlation, RegionOptions
from pipelines.parallel import map_blocks
from pipelines.stats.held_out import HeldOut
from pipelines.stats.one_sample import fdr, t_test


def needed(questions: Iterable[Question], study: Study) -> list[Score]:
    """Each model's own scores, and then any more that the questions need."""
    own = (Score(name, control) for name, model in study.models.items() for control in model.controls)
    return list(dict.fromkeys((*own, *(score for question in questions for score in question.scores))))


def answer(questions: Sequence[Question], scores: Sequence[Score], z: Floats, held_out: HeldOut | None = None) -> Rows:
    """Test each question on (participants, scores): by t, or by the flips of regions that others define."""
    rows = []
    for question in questions:
        values = _values_of(question, scores)
        result, first = t_test(values(z), question.two_sided), question.scores[0]
        rows.append(
            {
                "control": first.control,
                "test": question.test,
                "family": question.family,
                "model": None if question.test == "trend" else first.model,
                "versus": question.scores[1].model if question.two_sided else None,
                **{name: getattr(result, name)[()] for name in ("n", "mean", "sem", "t")},
                "p": held_out.p_value(values, question.two_sided) if held_out else result.p[()],
                "null": held_out and ("fixed" if held_out.surely_real else "anew"),
            }
        )
    # Trends are corrected over families, and the rest within them.
    batches = [(row["control"], row["test"], row["family"] if row["test"] != "trend" else None) for row in rows]
    for batch in set(batches):
        members = [row for row, own in zip(rows, batches, strict=True) if own == batch]
        for row, q in zip(members, fdr(np.array([row["p"] for row in members])), strict=True):
            row["q"] = q
    return rows


def _values_of(question: Question, scores: Sequence[Score]) -> Callable[[Floats], Floats]:
    columns = [scores.index(score) for score in question.scores]
    return lambda z: question.values(z[..., columns])


def participants_scores(
    participants: Sequence[str], study: Study, scores: Sequence[Score], z: Floats, voxels: Indices
) -> Rows:
    """Each participant's Fisher z for each model, on all of its own pairs."""
    return [
        {"participant": participant, "voxels": size, "control": score.control, "model": score.model, "z": value}
        | {"family": study.models[score.model].family, "size": study.models[score.model].size}
        for participant, size, values in zip(participants, voxels, z, strict=True)
        for score, value in zip(scores, values, strict=True)
        if not score.without
    ]


def without_words(
    rdms: Mapping[str, Floats],
    study: Study,
    scores: Sequence[Score],
    options: RegionOptions,
    correlation: Correlation,
    seed: int,
    threads: int | None,
) -> tuple[Rows, Rows]:
    """The mean score in each region with each word left out, and with random subsets of the words removed.

    `rdms` holds each region's (participants, conditions, conditions).
    """
    stacked, tests = np.stack(list(rdms.values()), axis=1), [study.as_test(score) for score in scores]

    def rows(labels: dict[str, Any], kept: Bools) -> Rows:
        result = t_test(score(stacked, tests, correlation, kept))
        return [
            {"region": region, "control": one.control, "model": one.model, **labels, "mean": mean, "sem": sem}
            for region, means, sems in zip(rdms, result.mean, result.sem, strict=True)
            for one, mean, sem in zip(scores, means, sems, strict=True)
        ]

    def table(cases: list[tuple[dict[str, Any], Bools]]) -> Rows:
        return [row for part in map_blocks(lambda case: rows(*case), cases, threads) for row in part]

    n = len(study.conditions)
    subsets = random_subsets(n, options.most_removed, options.subsets, seed)
    each = [({"condition": word}, np.arange(n) != index) for index, word in enumerate(study.conditions)]
    random = [({"removed": r + 1, "subset": s + 1}, subsets[r, s]) for r, s in np.ndindex(subsets.shape[:2])]
    return table(each), table(random)


def model_correlations(study: Study, correlation: Correlation) -> Rows:
    """The correlation of each two models, on the pairs that both have."""
    rdms = np.array([model.rdm for model in study.models.values()])
    r = np.tanh(score(rdms, [(rdm, None) for rdm in rdms], correlation))
    names = list(study.models)
    return [{"model": names[i], "versus": names[j], "r": r[i, j]} for i, j in np.ndindex(r.shape) if i != j]
