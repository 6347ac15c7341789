"""Functions that change a config's backbone, and the weights and optimiser that go with it."""

from detectron2.config import LazyCall as L
from omegaconf import OmegaConf
from torch.optim import AdamW

from d2necks.modeling import PVT, Swin, TimmBackbone
from d2necks.modeling.backbones.timm_models import describe


def use_resnet_101(model, train):
    model.backbone.bottom_up.depth = 101
    train.init_checkpoint = "timm/resnet101.tv_in1k"


def use_resnet_18(model, train):
    model.backbone.bottom_up.depth = 18
    _set_widths(model, [64, 128, 256, 512])
    train.init_checkpoint = "timm/resnet18.tv_in1k"


def use_resnext_101(model, train, groups):
    """32x4d or 64x4d."""
    model.backbone.bottom_up.update(depth=101, groups=groups, group_width=4)
    train.init_checkpoint = f"timm/resnext101_{groups}x4d.gluon_in1k"


def use_deformable(model, version=1):
    """In res3 to res5."""
    model.backbone.bottom_up.deformable = version


def use_swin(model, train, schedule, optimizer, size):
    """'tiny' or 'small'."""
    _replace(model, Swin, depths=[2, 2, {"tiny": 6, "small": 18}[size], 2], drop_path=0.2)
    _set_widths(model, [96, 192, 384, 768])
    train.init_checkpoint = f"timm/swin_{size}_patch4_window7_224.ms_in1k"
    use_adamw(schedule, optimizer, weight_decay=0.05)
    schedule.update(warmup_steps=1000, no_decay=["norm", "relative_position_bias_table"])


def use_pvt(model, train, schedule, optimizer, size):
    """'tiny' or 'small'."""
    _replace(model, PVT, depths={"tiny": [2, 2, 2, 2], "small": [3, 4, 6, 3]}[size], drop_path=0.1)
    _set_widths(model, [64, 128, 320, 512])
    train.init_checkpoint = f"https://github.com/whai362/PVT/releases/download/v2/pvt_{size}.pth"
    use_adamw(schedule, optimizer, weight_decay=1e-4)


def use_timm(model, train, name):
    """The neck's inputs, the pixels' statistics and the weights follow `model.backbone.bottom_up.name`."""
    OmegaConf.register_new_resolver(
        "timm", lambda what, name, levels: describe(name, levels)[what], replace=True
    )
    _replace(model, TimmBackbone, name=name, norm="AffineFrozenBN")
    about = f"${{model.backbone.bottom_up.name}},{len(model.backbone.bottom_up.out_features)}"
    model.backbone.necks[0].in_channels = f"${{timm:channels,{about}}}"
    model.update(pixel_mean=f"${{timm:mean,{about}}}", pixel_std=f"${{timm:std,{about}}}")
    train.init_checkpoint = "timm/${model.backbone.bottom_up.name}"


def use_adamw(schedule, optimizer, weight_decay):
    optimizer.clear()
    optimizer.update(L(AdamW)(lr=None, weight_decay=weight_decay))
    schedule.base_lr = 1e-4


def _replace(model, network, **arguments):
    model.backbone.bottom_up = L(network)(out_features=model.backbone.bottom_up.out_features, **arguments)


def _set_widths(model, widths):
    model.backbone.necks[0].in_channels = widths[-len(model.backbone.bottom_up.out_features) :]
