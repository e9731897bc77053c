"""Time limits that allow for a busy machine, so that a verdict does not depend on what else is running."""

import os

import psutil

# A hung agent must still get its report.
MAX_STRETCH = 10.0


def stretch() -> float:
    """Return how many times longer than on an idle machine anything takes just now."""
    load: float = psutil.getloadavg()[0]
    return min(MAX_STRETCH, max(1.0, load / (os.cpu_count() or 1)))
