"""The progress bar of long jobs."""

from tqdm import tqdm

_DISPLAY_DELAY_SECONDS = 1.5


def track_progress(total: int, label: str) -> tqdm:
    """Return ``range(total)`` with a bar, shown on a terminal once the job has run for a while."""
    return tqdm(range(total), label, delay=_DISPLAY_DELAY_SECONDS, disable=None, leave=False)
