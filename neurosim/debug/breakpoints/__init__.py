"""Breakpoints, watchpoints, and the run loop that stops at them."""
