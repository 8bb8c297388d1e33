"""`Network`, its topology and connections, its flattened form, and its conversion to networkx."""
