"""Copying, restoring and comparing the state of a simulation.

`field_categories` defines which attributes are state. `buffer` copies all state of a linked network in compiled code,
for the finite check and the debugger. `component_state` holds the copies that outlive a linking, from which
a `Snapshot` is made. `comparison` compares either.
"""
