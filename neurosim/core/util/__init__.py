"""Utilities that don't depend on components: errors, validation, files, signals, memory limits and progress."""
