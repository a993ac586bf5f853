"""Numbers as they are written in different countries and programs."""

import numpy as np
import pandas

MISSING = {"", "nan", "na", "n/a", "null", "none", "-", "--", "?", "inf", "-inf"}
MISSING |= {"#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#null!"}
_MOST_SEARCHED = 20_000


def decimal_mark(cells: pandas.Series) -> str | None:
    """The mark that these numbers use, unless each could as well separate thousands."""
    cells = cells.iloc[:: 1 + len(cells) // _MOST_SEARCHED].str.replace(
        r"^[-+−(]|\)$", "", regex=True
    )
    votes = {}
    for mark, other in (".,", ",."):
        is_decimal = cells.str.fullmatch(rf"[\d{other} '’]*[{mark}]\d*([eEdD][-+]?\d+)?")
        is_grouped = cells.str.fullmatch(rf"[1-9]\d{{0,2}}[{mark}]\d{{3}}")
        is_repeated = cells.str.fullmatch(rf"[1-9]\d{{0,2}}([{other}]\d{{3}}){{2,}}")
        votes[mark] = ((is_decimal & ~is_grouped) | is_repeated).sum()
    return max(votes, key=lambda mark: votes[mark]) if any(votes.values()) else None


def numbers_in(cells: pandas.Series, mark: str) -> np.ndarray:
    """NaN where a cell holds no number, or has its thousands in the wrong places."""
    cells = cells.str.normalize("NFKC").str.replace("−", "-")
    cells = cells.str.replace(r"^\((.*)\)$", r"-\1", regex=True)
    separators = rf"[{',' if mark == '.' else '.'} '’]"
    is_grouped = cells.str.match(
        rf"[-+]?[1-9]\d{{0,2}}({separators}\d{{2,3}})*{separators}\d{{3}}(?!\d)"
    )
    cells = cells.mask(is_grouped, cells.str.replace(separators, "", regex=True))
    cells = cells.str.replace(mark, ".").str.replace(r"(?<=\d)[dD](?=[-+\d])", "e", regex=True)
    return np.asarray(pandas.to_numeric(cells, errors="coerce"), float)
