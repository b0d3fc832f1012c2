"""Times jaxface beside its peers. `python -m experiments.benchmarks.run` is the entry point."""
