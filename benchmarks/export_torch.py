"""Export ResNet-50 and ViT-B/16 with torch's default exporter, into the model cache.

Needs torch, transformers and onnxscript, which nothing else here does.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1] / "models"))

from fetch import cache_folder

CHECKPOINTS = {"resnet50": "microsoft/resnet-50", "vit": "google/vit-base-patch16-224"}


def export(name: str) -> Path:
    import torch
    from transformers import AutoModelForImageClassification

    model = AutoModelForImageClassification.from_pretrained(CHECKPOINTS[name]).eval()
    path = cache_folder() / f"{name}.onnx"
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.onnx.export(model, (torch.zeros(1, 3, 224, 224),), path, external_data=False)
    return path


if __name__ == "__main__":
    for wanted in sys.argv[1:] or CHECKPOINTS:
        print(export(wanted))
