"""The group's iEEG sections."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from bids_app.names import Entities
from bids_app.outputs.ieeg import SELECTION
from bids_app.outputs.scaling_columns import TABLES
from bids_app.reports.content import Item, Section, written
from bids_app.reports.plots.ieeg import kind_of, plot_electrodes, plot_selection
from bids_app.reports.plots.scaling import (
    UNITS,
    plot_lag_curves,
    plot_layer_curves,
    plot_models,
    plot_regions,
    plot_scaling,
)
from bids_app.reports.store import Store, read_frame, rows_where
from pipelines.errors import counted
from pipelines.ieeg.fits import BANDED, RIDGE
from pipelines.ieeg.lineup import ALL, BASELINE, UNTRAINED

SETS = {"selected": "selected", "beyond_timing": "selected beyond timing", ALL: "all"}
NO_PLACES = "The electrodes have no coordinates in an MNI template."
NO_REGIONS = "No electrode of this set has a region. See --electrode-regions."
INTERVALS = "Intervals are 95% over participants, and need three."
SHOWN = ("difference", "difference_low", "difference_high", "p", "q", "p_paper", "q_paper")


@dataclass(frozen=True)
class _Scope:
    """The tables' rows for one set of electrodes and one fit."""

    tables: dict[str, pd.DataFrame]
    switch: dict[str, str]
    sources: tuple[Path, ...]
    alpha: float

    def rows(self, table: str, **wanted: object) -> pd.DataFrame:
        return rows_where(self.tables[table], **wanted)

    def participants(self, *within: str) -> pd.DataFrame:
        """Each participant's means for each model."""
        measures = [name for name in UNITS if name in self.tables["electrodes"]]
        return (
            self.tables["electrodes"]
            .groupby(["model", "participant", *within], sort=False)[measures]
            .mean()
            .reset_index()
        )

    def item(
        self,
        name: str,
        title: str,
        caption: str,
        table: pd.DataFrame,
        draw: Callable[[], Figure] | None = None,
        reason: str = "",
        **more: str,
    ) -> Item:
        return Item(name, title, caption, table, self.sources, draw, self.switch | more, reason)


def scaling_sections(store: Store) -> Iterator[Section]:
    """For each task and session."""
    for headline in store.find("*scaling.tsv"):
        entities, alpha = headline.entities, headline.sidecar["Settings"]["group_tests"]["alpha"]
        results = {name: r for name in TABLES for r in store.find(f"{entities.having(desc=name)}_encoding.tsv")}
        if len(results) < len(TABLES):
            continue
        tables = {name: read_frame(r.path) for name, r in results.items()}
        sources = tuple(r.path for r in results.values())
        scopes = []
        for name, fit in tables["models"][["electrode_set", "fit"]].drop_duplicates().itertuples(index=False):
            own = {table: rows_where(rows, electrode_set=name, fit=fit) for table, rows in tables.items()}
            scopes.append(_Scope(own, {"set": SETS[name], "fit": fit}, sources, alpha))
        section = Section(
            "Which model predicts best",
            entities,
            lead=_answer(scopes[0]) if scopes else ["iEEG: no electrode is selected, so no model is scored."],
        )
        section.items += [item for scope in scopes for item in _models(scope)]
        yield section
        if scopes:
            families = [item for scope in scopes if scope.switch["fit"] != BANDED for item in _families(scope)]
            yield Section("Layers, lags and regions", entities, items=[*families])
            models = [item for scope in scopes if scope.switch["fit"] == RIDGE for item in _each_model(scope)]
            yield Section("Each model's electrodes", entities, items=[*models])
        for result in store.find("_".join(filter(None, (str(entities), SELECTION)))):
            yield _selection(entities, read_frame(result.path), (result.path,))


def _answer(scope: _Scope) -> list[str]:
    models = scope.rows("models", region=ALL).sort_values("r_heldout", ascending=False)
    best, tests = models.iloc[0], scope.rows("comparisons", region=ALL, measure="r_heldout")
    line = (
        f"iEEG: over {counted(best['electrodes'], 'electrode')} of {counted(best['participants'], 'participant')}, "
        f"{best['model']} predicts {'best, ' if len(models) > 1 else ''}at a held-out r of "
        f"{written(best['r_heldout'])}."
    )
    for fit in scope.rows("fits", region=ALL, family=ALL, measure="r_heldout").itertuples():
        line += f" Ten times the parameters change it by {written(fit.slope)} (p = {written(fit.p)})."
    for test in rows_where(tests, model=best["model"], reference=BASELINE).itertuples():
        line += f" Word timing alone gives {written(best['r_baseline'])} (p = {written(test.p)} for the difference)."
    return [f"{line} {tests['note'].dropna().iloc[0]}" if tests["note"].notna().any() else line]


def _models(scope: _Scope) -> Iterator[Item]:
    models, fits = scope.rows("models", region=ALL), scope.rows("fits", region=ALL)
    each = scope.participants()
    caption = (
        f"Blue is the mean over electrodes, and grey each participant's. {INTERVALS} The dotted line is the baseline "
        "of word timing. Peak r is the paper's, and flatters models with more layers."
    )
    yield scope.item("models", "Each model", caption, pd.concat([models, each]), partial(plot_models, models, each))
    caption = (
        "Coloured points are models, and grey ones participants. "
        f"Lines fit all models, and a dashed line is a plateau. {INTERVALS}"
    )
    table = pd.concat([models, each]) if len(fits) else fits
    reason = "This needs two or more models whose sizes are known and differ."
    yield scope.item("scaling", "Against size", caption, table, partial(plot_scaling, models, fits, each), reason)
    if len(fits):
        columns = [
            "family",
            "measure",
            "slope",
            "slope_low",
            "slope_high",
            "p",
            "correlation",
            "p_paper",
            "plateau_parameters",
        ]
        caption = (
            "The slope is for ten times the parameters. p is from sign flips of participants, and p_paper over models."
        )
        yield scope.item("fits", "Fits to log size", caption, fits[columns].dropna(axis=1, how="all"))
    tests = scope.rows("comparisons", region=ALL)
    tests = tests[tests["measure"].isin(["r_heldout", "r"])].sort_values("measure", ascending=False, kind="stable")
    caption = "p is from sign flips of participants. p_paper is a t-test over electrodes, which rejects too often."
    table = tests[["model", "reference", "measure", *SHOWN]]
    yield scope.item("comparisons", "Comparisons", caption, table, reason="There is nothing to compare the model with.")


def _families(scope: _Scope) -> Iterator[Item]:
    models = scope.rows("models", region=ALL)
    names = models["family"].fillna(models["trained"].map({True: "no family", False: UNTRAINED}))
    by_region = scope.participants("region")
    for family, members in models.groupby(names, sort=False)["model"]:

        def own(table: str, *more: str, members: pd.Series = members) -> pd.DataFrame:
            return scope.tables[table][scope.tables[table]["model"].isin([*members, *more])]

        item = partial(scope.item, family=str(family))
        layers = rows_where(own("layers"), region=ALL).dropna(subset="layer_percent")
        caption = (
            "Each layer's r at its best lag, averaged over electrodes. "
            f"{INTERVALS} They are left out for over five models."
        )
        yield item(
            "layers", "By layer", caption, layers, partial(plot_layer_curves, layers), "These models have no layers."
        )
        lags = rows_where(own("lags", BASELINE), region=ALL)
        caption = (
            f"Bars under the curves mark where a model differs from the family's smallest at q < {scope.alpha:g}: on "
            f"the left by sign flips of participants, on the right by the paper's t over electrodes. {INTERVALS}"
        )
        yield item("lags", "By lag", caption, lags, partial(plot_lag_curves, lags, "model", scope.alpha))
        changes = rows_where(own("comparisons"), kind="family", measure="r", reference=members.iloc[0])
        changes = changes[["model", "region"]].assign(percent_change=changes["electrode_percent_change"])
        regions = own("models").query("region != @ALL").merge(changes, "left")
        caption = (
            "Means over each region's electrodes, with participants in grey. "
            f"The change is from the family's smallest model. {INTERVALS}"
        )
        each = by_region[by_region["model"].isin(members)]
        yield item(
            "regions",
            "By region",
            caption,
            pd.concat([regions, each]),
            partial(plot_regions, regions, each),
            NO_REGIONS,
        )


def _each_model(scope: _Scope) -> Iterator[Item]:
    for model, own in scope.rows("electrodes").groupby("model", sort=False):
        item, placed = partial(scope.item, model=str(model)), own.dropna(subset=[*"xyz"])
        shown = ("r_heldout", "r", "percent_change", "best_layer_percent", "best_layer_percent_within", "best_lag")
        columns = {column: UNITS[column] for column in shown if placed[column].notna().any()}
        caption = "Seen from the side, on a template brain. Deep electrodes are drawn too."
        if own["reference"].notna().any():
            differing = (own["p_paper_bonferroni"] < scope.alpha).sum()
            caption += (
                f" The change is from {own['reference'].iloc[0]}. By the paper's test over folds, which rejects too "
                f"often, {differing} of {counted(len(own), 'electrode')} differ from it."
            )
        table = own if len(placed) else placed
        yield item("brain", "On the brain", caption, table, partial(plot_electrodes, placed, columns), NO_PLACES)
        lags = scope.rows("lags", model=model).query("region != @ALL")
        caption = f"Means over each region's electrodes. {INTERVALS}"
        yield item(
            "regionlags", "By lag and region", caption, lags, partial(plot_lag_curves, lags, "region"), NO_REGIONS
        )
        tests = scope.rows("regions", model=model)[
            ["measure", "region", "other_region", "difference", "participants", *SHOWN[3:]]
        ]
        caption = "p is from sign flips of the participants who have both regions, and p_paper from t over electrodes."
        yield item("between", "Between regions", caption, tests, reason="This needs electrodes in two or more regions.")


def _selection(entities: Entities, table: pd.DataFrame, sources: tuple[Path, ...]) -> Section:
    section, flags = Section("Electrode selection", entities, is_check=True), ["selected", "selected_beyond_timing"]
    counts = table.assign(electrodes=1).groupby("participant")[["electrodes", *flags]].sum()
    counts.loc[ALL] = counts.sum()
    total, selected, beyond = counts.loc[ALL]
    section.lead = [f"{selected:,} of {counted(total, 'electrode')} are selected, and {beyond:,} beyond word timing."]
    caption = (
        "Left: how well static word vectors predict each electrode. Right: electrodes on the line behave as noise does."
    )
    section.items.append(Item("selection", "The test", caption, table, sources, partial(plot_selection, table)))
    placed = table.dropna(subset=[*"xyz"]).assign(kind=kind_of)
    caption = "Every good electrode, seen from the side. Nothing can be found where there are none."
    draw = partial(plot_electrodes, placed, {"kind": ""})
    section.items.append(Item("coverage", "Coverage", caption, placed, sources, draw, if_empty=NO_PLACES))
    if len(named := placed.dropna(subset="region")):
        draw = partial(plot_electrodes, named, {"region": ""})
        section.items.append(
            Item("regionmap", "Regions", "The electrodes that have a region, selected or not.", named, sources, draw)
        )
    caption = "A participant with no selected electrode is in no comparison."
    section.items.append(Item("counts", "By participant", caption, counts.reset_index(), sources))
    return section
