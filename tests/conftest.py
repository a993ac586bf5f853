import gc
import os
import tempfile
from pathlib import Path

import jax
import matplotlib
import pytest
from hypothesis import HealthCheck, settings

import jaxctrl as jc

jax.config.update("jax_enable_x64", True)
_cache = tempfile.TemporaryDirectory()  # The tests compile their own loops, and leave none behind.
os.environ["JAXCTRL_CACHE"] = _cache.name
matplotlib.use("Agg")
# JAX's caches hold millions of objects, and scanning them would take a tenth of the time.
gc.set_threshold(200_000, 50, 100)
settings.register_profile(
    "seeded",
    derandomize=True,
    max_examples=15,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def float32():
    with jax.enable_x64(False):
        yield


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    from matplotlib import pyplot

    pyplot.close("all")


@pytest.fixture
def loop():
    """A well-damped loop whose model differs a little from its plant."""
    plant = jc.plants.VanDerPol(x0=(0.1, 2.0))
    controller = jc.SlidingMode(jc.plants.VanDerPol(k=140), Lambda=5, K=20, w=0.5)
    return jc.Loop(plant, controller, jc.Sine(0.5, 4, 0.1), 1e-3, actuator=[jc.LowPass(200)])


@pytest.fixture
def fragile(loop):
    """That loop with one step in each sample, so that a huge gain makes it overflow."""
    return jc.replace(loop, {"substeps": 1})


@pytest.fixture
def data():
    """The folder of measured data, which is not ours to redistribute."""
    folder = Path(os.environ.get("JAXCTRL_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the measured data are absent; set JAXCTRL_DATA")
    return folder
