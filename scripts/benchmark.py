"""Time jaxctrl through its public API, beside C, plain JAX and other libraries.

    python scripts/benchmark.py [SECTION ...]

Every contender's result is checked against the others'. All times are in float64.
"""

import argparse
import os
import tempfile

import jax

jax.config.update("jax_enable_x64", True)  # Before the sections make their arrays.

from sections import cliffs, composition, features, loops, methods, records, robot, scale  # noqa: E402

SECTIONS = {
    section.__name__: section
    for section in (
        *(loops.oscillator, loops.cells, loops.arm, loops.larger, loops.overheads),
        *(robot.robot, cliffs.cliffs, composition.composition, composition.training),
        *(methods.learning, methods.mpc, methods.networks, methods.identification, records.records),
        *(scale.million, scale.tuning, scale.gpu, features.features),
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(SECTIONS)}")
    names = parser.parse_args().sections or SECTIONS
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()!r}")
    cache = tempfile.TemporaryDirectory()  # So that each first call compiles.
    os.environ["JAXCTRL_CACHE"] = cache.name
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    for name in names:
        SECTIONS[name]()
