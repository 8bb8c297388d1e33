"""The experiments that neurosim reproduces, one script each. ``neurosim list`` describes them."""
