"""How the solvers are run on the host, on a CPU under a trace, and on accelerators."""
