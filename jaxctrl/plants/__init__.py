"""Plants."""

from .arm import TwoLinkArm
from .cart_pole import CartPole
from .friction import LuGreMass
from .function import FromFunction
from .linear import Linear
from .oscillators import Duffing, Pendulum, VanDerPol

__all__ = [
    "CartPole",
    "Duffing",
    "FromFunction",
    "Linear",
    "LuGreMass",
    "Pendulum",
    "TwoLinkArm",
    "VanDerPol",
]
