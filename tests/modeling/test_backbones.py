"""ImageNet weights arrive whole in each backbone. tests/oracle compares the networks with MMDetection's."""

import pytest
import timm
import torch

from d2necks.engine.weights import Weights, load_classifier, read_weights
from d2necks.errors import UserError
from d2necks.modeling import PVT, ResNet, Swin, TimmBackbone
from tests.helpers import config_with, relative_error


def load(network, state):
    load_classifier(network, Weights("the classifier", state, detector=False))
    return network.eval()


def test_swin_equals_timm_s_where_the_windows_fit():
    name = "swin_tiny_patch4_window7_224.ms_in1k"
    try:
        theirs = timm.create_model(name, pretrained=True, always_partition=True).eval()
    except OSError as error:
        pytest.skip(f"Hugging Face cannot be reached: {error}")
    ours, image = load(Swin(), read_weights(f"timm/{name}").tensors), torch.randn(1, 3, 224, 224)
    with torch.no_grad():
        stages = theirs.forward_intermediates(image, intermediates_only=True)
        for found, stage in zip(ours(image).values(), stages, strict=True):
            # Detection adds a norm to each output.
            expected = torch.layer_norm(stage.movedim(1, 3), [stage.shape[1]]).movedim(3, 1)
            assert relative_error(found, expected) < 1e-4


def test_pvt_drops_the_class_token_of_the_authors_release():
    source = PVT(width=8)
    state = source.state_dict()
    extras = dict.fromkeys(["cls_token", "norm.weight", "head.bias"], torch.zeros(64))
    release = state | extras | {"pos_embed4": torch.cat([torch.ones(1, 1, 64), state["pos_embed4"]], 1)}
    torch.testing.assert_close(load(PVT(width=8), release).state_dict(), state)


def test_deformable_stages_start_as_the_classifier():
    theirs, image = timm.create_model("resnet50", zero_init_last=False).eval(), torch.randn(1, 3, 64, 96)
    ours = load(ResNet(50, deformable=1), theirs.state_dict())
    with torch.no_grad():
        assert relative_error(ours(image)["res5"], theirs.forward_features(image)) < 1e-5


@pytest.mark.parametrize(
    "name",
    [
        *("resnet10t", "mobilenetv3_small_050", "efficientnet_lite0", "convnext_atto", "regnetx_002"),
        *("pvt_v2_b0", "swin_tiny_patch4_window7_224", "densenet121", "hrnet_w18_small", "repvit_m0_9"),
    ],
)
def test_a_timm_model_gives_its_classifier_s_maps(name):
    classifier = timm.create_model(name).eval()
    for parameter in classifier.parameters():
        parameter.data += 0.02 * torch.randn_like(parameter)
    ours = load(TimmBackbone(name), classifier.state_dict()).train()
    inside = []
    for module in classifier.modules():
        module.register_forward_hook(
            lambda _, __, x: inside.append(x.clone()) if torch.is_tensor(x) else None
        )
    image = torch.randn(1, 3, 224, 224)
    with torch.no_grad():
        classifier(image)
        maps = ours.eval()(image)
    inside += [x.movedim(3, 1) for x in inside if x.ndim == 4]
    for key, shape in ours.output_shape().items():
        assert maps[key].shape == (1, shape.channels, 224 // shape.stride, 224 // shape.stride)
        assert min(relative_error(maps[key], x) for x in inside if x.shape == maps[key].shape) < 1e-5

    before = {key: x.clone() for key, x in ours.state_dict().items()}
    sum(x.square().mean() for x in ours.train()(torch.randn(2, 3, 96, 160)).values()).backward()
    assert all(p.grad is not None for p in ours.parameters() if p.requires_grad)
    torch.testing.assert_close(ours.state_dict(), before, rtol=0, atol=0)


def test_a_timm_name_is_the_only_override_needed():
    config = config_with(
        "model.backbone.bottom_up.name=tf_efficientnet_lite0.in1k", name="BFT/atss_timm_1x.py"
    )
    assert config["model"]["backbone"]["necks"][0]["in_channels"] == [40, 112, 320]
    assert config["model"]["pixel_mean"] == config["model"]["pixel_std"] == [127.5] * 3
    assert config["train"]["init_checkpoint"] == "timm/tf_efficientnet_lite0.in1k"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet_50", "Did you mean 'resnet50'"),
        ("test_vit", r"strides \[16\]"),
        ("maxvit_pico_rw_256", "any size"),
    ],
)
def test_a_timm_model_with_no_pyramid_is_refused(name, message):
    with pytest.raises(UserError, match=message):
        TimmBackbone(name)
