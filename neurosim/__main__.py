"""``python -m neurosim`` is the ``neurosim`` command."""

from neurosim.lab.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
