"""Each seeded defect stands where it acts, as `broken("the id of the check that must catch it")`."""

import os

DEFECT = os.environ.get("DEFECT")


def broken(check):
    return check == DEFECT
