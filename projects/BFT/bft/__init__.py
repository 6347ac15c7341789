"""BFT, the balance feature transformer (doi 10.3390/electronics11172765)."""

from bft.neck import BFT

__all__ = ["BFT"]
