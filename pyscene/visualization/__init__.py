"""Pictures of labels, datasets, errors and votes."""
