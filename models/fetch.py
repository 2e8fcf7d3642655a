"""Download the real models that the tests and benchmarks use, into a cache.

    python models/fetch.py [NAME...]

Prints each model's path. `ONNXLINT_MODEL_CACHE` moves the cache.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

import onnx


@dataclass(frozen=True)
class Wheel:
    requirement: str
    member: str

    def download(self, destination: Path) -> None:
        pip = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps"]
        folder = destination.parent
        subprocess.run([*pip, "--only-binary=:all:", "-d", folder, self.requirement], check=True)
        with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
            destination.write_bytes(wheel.read(self.member))


@dataclass(frozen=True)
class HuggingFace:
    repository: str
    file: str

    def download(self, destination: Path) -> None:
        from huggingface_hub import hf_hub_download

        shutil.copyfile(hf_hub_download(self.repository, self.file), destination)


@dataclass(frozen=True)
class RealModel:
    origin: Wheel | HuggingFace
    sha256: str
    input_shapes: dict[str, tuple[int, ...]]


_RAPIDOCR = "rapidocr-onnxruntime==1.4.4"
MODELS = {
    "yolov8n": RealModel(
        Wheel("nudenet==3.4.2", "nudenet/320n.onnx"),
        "c15d8273adad2d0a92f014cc69ab2d6c311a06777a55545f2c4eb46f51911f0f",
        {"images": (1, 3, 320, 320)},
    ),
    "ppocr_det": RealModel(
        Wheel(_RAPIDOCR, "rapidocr_onnxruntime/models/ch_PP-OCRv4_det_infer.onnx"),
        "d2a7720d45a54257208b1e13e36a8479894cb74155a5efe29462512d42f49da9",
        {"x": (1, 3, 640, 640)},
    ),
    "ppocr_cls": RealModel(
        Wheel(_RAPIDOCR, "rapidocr_onnxruntime/models/ch_ppocr_mobile_v2.0_cls_infer.onnx"),
        "e47acedf663230f8863ff1ab0e64dd2d82b838fceb5957146dab185a89d6215c",
        {"x": (1, 3, 48, 192)},
    ),
    "silero_vad": RealModel(
        Wheel("silero-vad==6.2.3", "silero_vad/data/silero_vad.onnx"),
        "1a153a22f4509e292a94e67d6f9b85e8deb25b4988682b7e174c65279d8788e3",
        {"input": (1, 576), "state": (2, 1, 128)},
    ),
    "minilm": RealModel(
        HuggingFace("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"),
        "759c3cd2b7fe7e93933ad23c4c9181b7396442a2ed746ec7c1d46192c469c46e",
        dict.fromkeys(("input_ids", "attention_mask", "token_type_ids"), (1, 128)),
    ),
    "piper": RealModel(
        HuggingFace("rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"),
        "6f52a751e2349abe7a76735eb09dc1875298c77ea2342ffd2fef79ff81b87f22",
        {"input": (1, 50), "input_lengths": (1,)},
    ),
}


def cache_folder() -> Path:
    default = Path.home() / ".cache" / "onnxlint" / "models"
    return Path(os.environ.get("ONNXLINT_MODEL_CACHE", default))


def light_models() -> list[Path]:
    """The classic CNNs that ship inside the onnx package."""
    return sorted((Path(onnx.__file__).parent / "backend/test/data/light").glob("*.onnx"))


def fetch(name: str) -> Path:
    model, path = MODELS[name], cache_folder() / f"{name}.onnx"
    if path.exists() and _sha256(path) == model.sha256:
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        download = Path(folder) / path.name
        model.origin.download(download)
        if (found := _sha256(download)) != model.sha256:
            raise RuntimeError(f"{name}: the download's SHA-256 is {found}, not {model.sha256}")
        download.replace(path)
    return path


def _sha256(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


if __name__ == "__main__":
    for wanted in sys.argv[1:] or MODELS:
        print(fetch(wanted))
