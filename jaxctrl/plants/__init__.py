"""Plants."""

from .arm import TwoLinkArm
from .cart_pole import CartPole
from .friction import LuGreMass
from .function import FromFunction
from .linear import DiscreteLinear, Linear
from .oscillators import Duffing, Pendulum, VanDerPol
from .robots.robot import Robot
from .transfer_matrix import TransferMatrix

__all__ = [
    "CartPole",
    "DiscreteLinear",
    "Duffing",
    "FromFunction",
    "Linear",
    "LuGreMass",
    "Pendulum",
    "Robot",
    "TransferMatrix",
    "TwoLinkArm",
    "VanDerPol",
]
