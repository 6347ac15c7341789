"""`d2necks compare`: one config, trained with each of several necks on the same seeds."""
