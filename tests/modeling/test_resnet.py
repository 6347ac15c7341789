import pytest
import timm
import torch

from d2necks.engine.weights import load_exactly
from d2necks.modeling import ResNet


@pytest.mark.parametrize(
    ("name", "depth", "groups"), [("resnet18", 18, 1), ("resnet50", 50, 1), ("resnext50_32x4d", 50, 32)]
)
@pytest.mark.parametrize("norm", ["AffineFrozenBN", "BN"])
def test_equals_timm_in_outputs_and_gradients(name, depth, groups, norm):
    theirs = timm.create_model(name).double().eval()
    for module in theirs.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            for tensor in (module.weight, module.bias, module.running_mean, module.running_var):
                tensor.data.uniform_(0.3, 0.9)
    ours = ResNet(depth, ["res5"], norm, groups=groups).double().eval()
    load_exactly(ours, ours.rename_classifier_weights(theirs.state_dict()), "timm")

    image = torch.randn(1, 3, 65, 97, dtype=torch.float64)
    outputs = ours(image)["res5"], theirs.forward_features(image)
    torch.testing.assert_close(*outputs)
    for output in outputs:
        output.square().mean().backward()
    expected = ours.rename_classifier_weights({name: p.grad for name, p in theirs.named_parameters()})
    found = {name: p.grad for name, p in ours.named_parameters() if p.requires_grad}
    torch.testing.assert_close(
        found, {k: v for k, v in expected.items() if not k.startswith(("stem", "res2"))}
    )
