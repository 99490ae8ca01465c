"""Real PyTorch models with their published weights, and their export."""

import warnings

import pytest

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
nn = torch.nn


class Block(nn.Module):
    def __init__(self, before, width):
        super().__init__()
        stride = width // before
        self.conv1, self.bn1 = nn.Conv2d(before, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, 1, 1, bias=False), nn.BatchNorm2d(width)
        self.relu = nn.ReLU(inplace=True)
        shortcut = [nn.Conv2d(before, width, 1, stride, bias=False), nn.BatchNorm2d(width)]
        self.downsample = nn.Sequential(*shortcut * (stride > 1))

    def forward(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        y += self.downsample(x)
        return self.relu(y)


class ResNet18(nn.Module):
    """Written out, as PyPI's torchvision doesn't go with PyTorch's CPU build."""

    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, 2, 1)
        for number, width in enumerate((64, 128, 256, 512), 1):
            self.add_module(f"layer{number}", nn.Sequential(Block(max(64, width // 2), width), Block(width, width)))
        self.pool, self.flatten, self.fc = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)

    def forward(self, image):
        for module in self.children():
            image = module(image)
        return image


def resnet18():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model = ResNet18().eval()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return model, {"image": torch.randn(1, 3, 224, 224, generator=torch.Generator().manual_seed(0))}


class Encoder(nn.Module):
    """The older exporter can't pass keywords to a Hugging Face model."""

    def __init__(self, model):
        super().__init__()
        self.bert = model

    def forward(self, input_ids, token_type_ids, attention_mask):
        return tuple(self.bert(input_ids, attention_mask=attention_mask, token_type_ids=token_type_ids).values())


def minilm():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    sentences = ["Which layer did the converter break, and why did nobody notice it?", "A short one."]
    tokens = transformers.AutoTokenizer.from_pretrained(name)(sentences, padding=True, return_tensors="pt")
    return Encoder(transformers.AutoModel.from_pretrained(name)).eval(), dict(tokens)


def export(module, inputs, path, dynamo=True):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        options = {"input_names": [*inputs], "dynamo": dynamo, "external_data": False, "verbose": False}
        torch.onnx.export(module, (), str(path), kwargs=inputs, **options)
    return path
