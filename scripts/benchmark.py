"""Time jaxctrl through its public API, beside C, plain JAX and other libraries.

    python scripts/benchmark.py [SECTION ...]

Every contender's result is checked against the others'. All times are in float64.
"""

import argparse

import jax

from sections import features, loops, methods, scale

SECTIONS = {
    section.__name__: section
    for section in (
        *(loops.oscillator, loops.cells, loops.arm, loops.larger, loops.overheads),
        *(methods.learning, methods.mpc, methods.networks, methods.identification),
        *(scale.million, scale.tuning, scale.gpu, features.features),
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(SECTIONS)}")
    names = parser.parse_args().sections or SECTIONS
    if unknown := set(names) - set(SECTIONS):
        parser.error(f"there is no section {unknown.pop()!r}")
    jax.config.update("jax_enable_x64", True)
    print(f"jax {jax.__version__} on {jax.devices()[0].device_kind}")
    for name in names:
        SECTIONS[name]()
