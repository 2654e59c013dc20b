"""Missing values, packing and axes, from the input to the results."""
