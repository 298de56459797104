"""Training a backbone: for `srda adapt`, and for the baselines in the benchmarks."""
