"""Experiments: profiles, the jobs they name, and the tables and notebooks made from those."""

from mi_lib.experiments.run import PROFILE_NAMES, Run, start

__all__ = ["PROFILE_NAMES", "Run", "start"]
