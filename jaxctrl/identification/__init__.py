"""From a record of inputs and an output to a linear model."""
