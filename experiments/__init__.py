"""absl experiments and benchmarks. Run them from the checkout's root."""
