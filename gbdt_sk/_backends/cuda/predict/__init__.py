"""Prediction and Shapley values on a GPU."""
