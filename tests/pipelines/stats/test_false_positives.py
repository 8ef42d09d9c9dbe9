"""Each corrected test on simulated studies of 19 participants in which it should find nothing."""

from functools import partial

import numpy as np
import pytest

from cortexicon import cluster_test, fdr, held_out_regions, t_test, tfce_test
from pipelines.parallel import map_blocks
from tests.pipelines.stats.test_clusters import smooth_noise

pytestmark = pytest.mark.slow
STUDIES, FLIPS, SHAPE = 2000, 199, (20, 20, 20)
noise = partial(smooth_noise, n=19, shape=SHAPE, sigma=1.2)


def rates(title, study):
    outcomes = map_blocks(lambda seed: study(np.random.default_rng(seed), seed), range(STUDIES))
    found = {name: np.mean([outcome[name] for outcome in outcomes]) for name in outcomes[0]}
    print(f"\n{title}:", *(f"{name} {rate:.1%};" for name, rate in found.items()))
    return found


def test_maps():
    def study(rng, seed):
        maps, running = noise(rng), {"permutations": FLIPS, "seed": seed, "threads": 1}
        clusters = cluster_test(maps, **running)
        effect = np.abs(noise(rng)[0])  # that two equally good models share
        difference = cluster_test((maps + effect) - (0.6 * maps + 0.8 * noise(rng) + effect), **running)
        tfce = tfce_test(maps[:, :14, :14, :14], **running)
        for one in maps[:8]:
            one[: rng.integers(10)] = np.nan
        partial_maps = cluster_test(maps, min_coverage=0.6, **running)
        p = {"clusters": clusters.p_fwe, "difference": difference.p_fwe, "TFCE": tfce.p_fwe}
        p |= {"partial coverage": partial_maps.p_fwe, "RFT": clusters.p_fwe_rft, "RFT, partial": partial_maps.p_fwe_rft}
        return {name: (values <= 0.05).any() for name, values in p.items()}

    for name, rate in rates("Maps", study).items():
        assert (0 if "RFT" in name else 0.03) <= rate <= 0.07, name


@pytest.mark.parametrize(("region", "effect"), [("no", 0), ("a weak", 0.6), ("a moderate", 1.0), ("a strong", 1.5)])
def test_regions(region, effect):
    def study(rng, seed):
        own, other = noise(rng), noise(rng)
        defining, tested = own.copy(), np.stack([other, 0.8 * own + 0.6 * other], axis=-1)
        defining[:, 5:10, 5:10, 5:10] += effect
        held_out = held_out_regions(defining, tested, FLIPS, seed=seed, threads=1)
        clusters = cluster_test(defining, permutations=FLIPS, seed=seed, threads=1)
        in_cluster = (clusters.p_fwe[:1] <= 0.05).any() and t_test(tested[:, clusters.labels == 1].mean(axis=1)).p[1]
        family = tested[:, 5:10, 5:10, 5:10].mean(axis=(1, 2, 3)) @ [[1, 0, 1, 2], [0, 1, 1, 1]]
        return {
            "others, unrelated model": held_out.p_value(lambda z: z[..., 0]) <= 0.05,
            "others, resembling model": held_out.p_value(lambda z: z[..., 1]) <= 0.05,
            "others, difference": held_out.p_value(lambda z: z[..., 1] - z[..., 0], two_sided=True) <= 0.05,
            "mask, FDR": (fdr(t_test(family).p) <= 0.05).any(),
            "for comparison: taken for real": held_out.surely_real,
            "for comparison: others by t": t_test(held_out.scores).p[1] <= 0.05,
            "for comparison: own cluster": bool(in_cluster and in_cluster <= 0.05),
        }

    for name, rate in rates(f"Regions, with {region} true region", study).items():
        if not name.startswith("for comparison"):
            assert (0.03 if name.startswith("others") else 0) <= rate <= 0.07, name
