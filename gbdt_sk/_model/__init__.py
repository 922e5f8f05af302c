"""The fitted model, as plain arrays that belong to no device."""
