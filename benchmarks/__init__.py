"""Each step timed beside its baseline, on simulated data of the papers' sizes."""
