"""Prediction and Shapley values from a fitted model."""
