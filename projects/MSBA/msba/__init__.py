"""MSBA, the multi-resolution and semantic-aware bidirectional adapter (doi 10.3390/app132312639)."""

from msba.neck import MSBA

__all__ = ["MSBA"]
