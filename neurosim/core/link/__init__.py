"""Turns a flattened graph into a dispatch table: `LinkedNetwork`, then `Plan`, then `DispatchTable`."""
