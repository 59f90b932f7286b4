"""Hyper-parameter search: Optuna chooses, and worker processes train."""
