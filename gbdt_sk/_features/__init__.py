"""From the user's columns to the inputs that the trees split on."""
