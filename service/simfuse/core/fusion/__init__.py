"""Fit a fusion on a cohort, and compute its fused distances.

A fit goes from a `spec` to a `snapshot`, its `scales`, and the `calibration` of weights and
thresholds. The resulting `fusion` gets distances from `blocks` and neighbors from
`neighbor_search`, and `queries` turns both into responses. `storage` writes and reads precomputed
values. `incremental`, `cohort_changes` and `drift` apply a fit to a cohort that has changed.
"""
