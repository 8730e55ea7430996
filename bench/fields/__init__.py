"""Accuracy on six small datasets from different fields."""
