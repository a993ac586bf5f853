"""Bringing what earlier releases stored up to today's format.

A new field needs nothing here if its default gives the old behaviour.
"""

from typing import Any

import jax.numpy as jnp

from ..core.channels import Legend, numbered
from ..core.failure import Failure

# Format 1 named a class by its module. These four had the same name.
_MEMORIES = {
    "jaxctrl.controllers.model_based": "ModelBasedState",
    "jaxctrl.controllers.pid": "PIDState",
    "jaxctrl.laguerre.mpc": "MPCState",
    "jaxctrl.rbf.adaptive": "AdaptiveState",
}
_WITHOUT_ANTI_WINDUP = """ComputedTorque FixedPoint LinearController RBFAdaptive RBFPassivity
    RBFRegularised RBFUnknownGain SlidingMode""".split()


def description_of_format_1(node: dict[str, Any]) -> dict[str, Any]:
    node = dict(node)
    if "items" in node:
        node["items"] = [[key, description_of_format_1(x)] for key, x in node["items"]]
    if module := node.pop("module", None):
        library = module.split(".")[0]
        node["name"] = (
            _MEMORIES[module] if node["name"] == "Memory" and library == "jaxctrl" else node["name"]
        )
        prefix = {"jaxctrl": "", "equinox": "equinox.nn.", "diffrax": "diffrax."}.get(library)
        node["tag"] = None if prefix is None else prefix + node["name"]
    return node


def fields_of_format_1(tag: str | None, fields: dict[str, Any]) -> dict[str, Any]:
    """A record's fields, with those that it needs in order to behave as it did."""
    if tag == "Trajectory":
        failure = jnp.where(fields["ok"], Failure.NONE, Failure.DIVERGED).astype(jnp.int32)
        failed_at, units = jnp.where(fields["ok"], jnp.inf, jnp.nan), dict(fields.pop("units"))
        x, y, u = (numbered(x, fields[x].shape[-1], units.get(x, "") * (x == "u")) for x in "xyu")
        tracked = numbered("y", fields["error"].shape[-1], units.get("y", ""))
        channels = Legend(x, y, u, tracked, is_declared=False)
        return fields | {"failure": failure, "failed_at": failed_at, "channels": channels}
    if tag == "LaguerreMPC":
        return fields | {"adds_delays": False, "checks": 16, "starts_at_rest": False}
    if tag == "Correction":
        return fields | {"interval": 0.02}
    if tag in _WITHOUT_ANTI_WINDUP:
        return fields | {"anti_windup": False}
    return fields
