"""How words sound: each layer of a speech network, on recorded or synthesised speech."""

import io
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np
import soundfile

from pipelines.arrays import Floats
from pipelines.errors import InputError
from pipelines.language.hub import Checkpoint

RATE = 16_000
PADDED_S = 2.0
WHISPER_FRAMES_A_SECOND = 50


def read_sound(source: Path | IO[bytes]) -> Floats:
    """A sound in mono, at the rate of speech networks."""
    from scipy.signal import resample_poly

    try:
        samples, rate = soundfile.read(source, dtype="float32", always_2d=True)
    except soundfile.SoundFileError as error:
        raise InputError(f"{source} cannot be read as a sound. Save it as WAV, FLAC, Ogg or MP3.") from error
    return resample_poly(samples.mean(axis=1), RATE, rate)


def synthesise(text: str, voice: str) -> Floats:
    """A text as espeak-ng speaks it."""
    if not shutil.which("espeak-ng"):
        raise InputError("Speaking the words needs the program espeak-ng. Install it, or give recordings in --stimuli.")
    # The text goes in as data, so it can never be taken for an option.
    spoken = subprocess.run(["espeak-ng", "--stdout", "-b", "1", "-v", voice], input=text.encode(), capture_output=True)
    if spoken.returncode or not spoken.stdout:
        raise InputError(f'espeak-ng has no voice "{voice}" for --speech-voice. `espeak-ng --voices` lists them.')
    return read_sound(io.BytesIO(spoken.stdout))


def load_network(checkpoint: Checkpoint, seconds: float) -> Callable[[Floats], list[Floats]]:
    """From a sound, padded with silence to `seconds`, to each encoder layer's flat activations."""
    import torch
    import transformers

    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    prepare = transformers.AutoFeatureExtractor.from_pretrained(checkpoint.folder, trust_remote_code=False)
    model = transformers.AutoModel.from_pretrained(checkpoint.folder, dtype=torch.float32, trust_remote_code=False)
    # Whisper pads everything to 30 s, and the frames past the word's time would only dilute it.
    whisper = model.config.model_type == "whisper"
    encoder, frames = (model.encoder, round(seconds * WHISPER_FRAMES_A_SECOND)) if whisper else (model, None)

    @torch.inference_mode()
    def network(sound: Floats) -> list[Floats]:
        padded = np.pad(sound, (0, round(seconds * RATE) - len(sound)))
        inputs = prepare(padded, sampling_rate=RATE, return_tensors="pt")[model.main_input_name]
        return [layer[0, :frames].ravel().numpy() for layer in encoder(inputs, output_hidden_states=True).hidden_states]

    return network
