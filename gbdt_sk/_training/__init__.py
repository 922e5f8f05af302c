"""A fit of trees, from the estimator's request to a model, and the loop that all boosters share."""
