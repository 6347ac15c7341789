"""Necks other than MSBA and BFT, which are projects of their own."""
