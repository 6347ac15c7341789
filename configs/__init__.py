"""The shipped configs, installed as `d2necks.configs`. They are read with LazyConfig, not imported."""
