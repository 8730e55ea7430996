"""Benchmarks. `python -m bench --help` times the operators; see docs/benchmarks.md."""
