"""The suite's comparison, on families that were written without sight of the method."""

from causal_rl.studies.families import UNSEEN_FAMILIES
from causal_rl.studies.mask_suite import SuiteConfig, suite_study

STUDY = suite_study(
    "mask-unseen", SuiteConfig(seeds=3, families=tuple(UNSEEN_FAMILIES), confused=()), next(iter(UNSEEN_FAMILIES))
)
