from detectron2.config import LazyCall as L

from d2necks.engine.muon import Muon

from .schedule_1x import schedule, train

# For a few hundred images: see docs/recipe.md.
train.update(epochs=30, batch_size=8)
# A gate sees one vector for each image, so its gradient has too few directions for Muon.
optimizer = L(Muon)(lr=None, weight_decay=0.05, adam_for=["bottom_up", "switch"])
schedule.update(
    base_lr=4e-3,
    base_batch_size=8,
    batch_exponent=0.5,
    warmup_steps=100,
    decay="cosine",
    # At the full rate, deformable offsets leave the map. BFT's stages need longer than a short run to open.
    lr_factors=[["offsets", 0.1], *([f"{stage}.gamma", 5] for stage in ("mrfe", "constructor", "mlcs"))],
    decay_vectors=False,
    clip_norm=10.0,
)
