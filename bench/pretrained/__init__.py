"""What the preset "dinov2" achieves: the runs behind docs/results.md."""
