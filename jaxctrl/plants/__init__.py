"""Plants."""

from .function import FromFunction
from .van_der_pol import VanDerPol

__all__ = ["FromFunction", "VanDerPol"]
