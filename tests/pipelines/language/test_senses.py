import shutil

import numpy as np
import pytest
import soundfile
import torch
from PIL import Image
from torch import nn

from cortexicon import InputError
from pipelines.job import Job
from pipelines.language import speech, vision
from pipelines.language.hub import find_checkpoint
from pipelines.language.rdms import difference_rdm
from pipelines.language.workflow import speech_rdms, vision_rdms
from tests.definitions import upper

GERMAN = (
    "Mut",
    "Not",
    "Öde",
    "Glück",
    "Würde",
    "Freiheit",
    "Gedächtnis",
    "Überzeugung",
    "Gerechtigkeit",
    "Verantwortung",
)


def likeness_in_length(rdm):
    return np.corrcoef(upper(rdm), upper(difference_rdm(np.array([len(word) for word in GERMAN]))))[0, 1]


def test_drawn_words_of_like_length_are_alike_in_a_real_network(tmp_path):
    rdms = vision_rdms(Job(tmp_path, 1, "cpu"), (1, 2), find_checkpoint("microsoft/resnet-50"), GERMAN, None).by_layer
    print("ResNet-50, r with length:", [likeness_in_length(rdm).round(2) for rdm in rdms.values()])
    assert min(map(likeness_in_length, rdms.values())) > 0.5


@pytest.mark.skipif(not shutil.which("espeak-ng"), reason="espeak-ng is not installed")
@pytest.mark.parametrize(
    "name", ["openai/whisper-tiny", pytest.param("facebook/wav2vec2-base-960h", marks=pytest.mark.slow)]
)
def test_spoken_words_of_like_length_are_alike_in_a_real_network(tmp_path, name):
    job, checkpoint = Job(tmp_path, 1, "cpu"), find_checkpoint(name)
    rdms = speech_rdms(job, (1, 2), checkpoint, GERMAN, "de").by_layer
    print(f"{name}, r with length:", [likeness_in_length(rdm).round(2) for rdm in rdms.values()])
    assert min(map(likeness_in_length, rdms.values())) > 0.5

    for word in GERMAN[:3]:
        soundfile.write(tmp_path / f"{word}.wav", np.tile(speech.synthesise(word, "de"), (2, 1)).T, 16_000, "FLOAT")
    recorded = speech_rdms(job, (1,), checkpoint, tuple((tmp_path / f"{word}.wav",) for word in GERMAN[:3]), "")
    np.testing.assert_allclose(recorded.by_layer[1], rdms[1][:3, :3], atol=1e-4)


def test_alexnet_is_read_from_torchvisions_format(tmp_path):
    """The published architecture, with random weights."""
    torch.manual_seed(0)
    features = nn.Sequential(
        *(nn.Conv2d(3, 64, 11, 4, 2), nn.ReLU(), nn.MaxPool2d(3, 2), nn.Conv2d(64, 192, 5, 1, 2), nn.ReLU()),
        *(nn.MaxPool2d(3, 2), nn.Conv2d(192, 384, 3, 1, 1), nn.ReLU(), nn.Conv2d(384, 256, 3, 1, 1), nn.ReLU()),
        nn.Conv2d(256, 256, 3, 1, 1),
    )
    torch.save(features.state_dict(prefix="features."), tmp_path / "alexnet.pth")
    (image,) = vision.draw_words(["Größe"], None)
    pixels = (np.array(image) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    found = vision.activations(vision.load_network(tmp_path / "alexnet.pth"), [image], (1, 2, 3))
    for layer, stop in zip(found, (2, 5, 8), strict=True):
        expected = features[:stop](torch.tensor(pixels.transpose(2, 0, 1), dtype=torch.float32))
        np.testing.assert_allclose(layer, expected.detach().ravel(), atol=1e-5)


def test_a_transparent_picture_lies_on_grey(tmp_path):
    Image.new("RGBA", (4, 4)).save(tmp_path / "a.png")
    assert vision.read_picture(tmp_path / "a.png").getpixel((0, 0)) == (128, 128, 128)


def test_what_is_missing_is_named(monkeypatch):
    with pytest.raises(InputError, match=r"cannot draw 自.*--font"):
        vision.draw_words(["自"], None)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(InputError, match="needs the program espeak-ng"):
        speech.synthesise("Mut", "de")
