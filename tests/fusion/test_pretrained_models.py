"""Published models through the backend and Inductor. The weights come from Hugging Face."""

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")


def downloaded(kind, name):
    try:
        return kind.from_pretrained(name, dtype=torch.float32).eval()
    except OSError as error:
        pytest.skip(f"needs {name} from Hugging Face: {error}")


def distance(found, wanted):
    return float((found - wanted).norm() / wanted.norm())


def test_resnet50(compiled):
    model = downloaded(transformers.ResNetForImageClassification, "microsoft/resnet-50")
    image = torch.nn.functional.interpolate(torch.randn(1, 3, 14, 14), size=224, mode="bicubic")
    fused, report = compiled(model, inductor=True, fuse_all=False)
    assert distance(fused(image).logits, model(image).logits) < 1e-5
    # Each of the 53 convolutions takes its norm along, and 16 of them a residual too.
    assert report.fused == {"epilogue": 53}
    assert sum(":full" in each.problem for each in report.decisions) == 16


def test_smollm2(compiled):
    name = "HuggingFaceTB/SmolLM2-135M"
    model = downloaded(transformers.AutoModelForCausalLM, name)
    tokens = transformers.AutoTokenizer.from_pretrained(name)("The capital of France is", return_tensors="pt").input_ids
    fused, report = compiled(model, inductor=True, fuse_all=False)
    assert distance(fused(tokens, use_cache=False).logits, model(tokens).logits) < 1e-5
    assert report.fused == {"gate": 30, "join": 30, "epilogue": 60}
    assert not [each for each in report.decisions if each.kind == "mask"]  # transformers may or may not write one out
