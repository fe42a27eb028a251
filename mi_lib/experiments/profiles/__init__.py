"""The four profiles. They share one code path, and set only data, widths and budgets."""

from mi_lib.experiments.profiles import paper, quick, smoke, standard

SUITES = {
    "smoke": smoke.SUITE,
    "quick": quick.SUITE,
    "standard": standard.SUITE,
    "paper": paper.SUITE,
}
