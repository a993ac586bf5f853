"""Telling the user's own code from that of libraries."""

import site
import sysconfig
from functools import cache
from pathlib import Path


@cache
def is_users_file(name: str) -> bool:
    """Whether code from this file is the user's own. A notebook's cell counts as such a file."""
    libraries = Path(__file__).parent, sysconfig.get_path("stdlib"), *site.getsitepackages()
    folders = *libraries, site.getusersitepackages()
    return not (name.startswith("<frozen") or any(map(Path(name).is_relative_to, folders)))
