"""Reproduce the tables of the two papers. See docs/papers.md."""
