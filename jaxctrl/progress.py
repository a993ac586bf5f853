"""Progress bars, in a terminal or a notebook."""

import os
import sys
import warnings
from typing import Any


def progress_bar(total: int, description: str, unit: str, shown: bool) -> Any:
    # A notebook without widgets gets a text bar, which is no cause for a warning.
    with warnings.catch_warnings(action="ignore"):
        from tqdm.auto import tqdm

    is_watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    is_shown = shown and is_watched and os.environ.get("TQDM_DISABLE", "") in ("", "0")
    return tqdm(total=total, desc=description, unit=unit, leave=False, disable=not is_shown)
