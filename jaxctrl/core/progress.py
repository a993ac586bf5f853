"""Progress bars, in a terminal or a notebook."""

import warnings
from typing import Any


def progress_bar(total: int, description: str, unit: str, shown: bool) -> Any:
    # A notebook without widgets gets a text bar, which is no cause for a warning.
    with warnings.catch_warnings(action="ignore"):
        from tqdm.auto import tqdm

    return tqdm(total=total, desc=description, unit=unit, leave=False, disable=not shown)
