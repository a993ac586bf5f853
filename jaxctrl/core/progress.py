"""Progress bars, in a terminal or a notebook."""

from typing import Any


def progress_bar(total: int, description: str, unit: str, shown: bool) -> Any:
    from tqdm.auto import tqdm

    return tqdm(total=total, desc=description, unit=unit, leave=False, disable=not shown)
