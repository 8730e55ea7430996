"""Training the papers' networks from random weights."""
