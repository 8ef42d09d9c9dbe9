import numpy as np
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from bids_app.demo.story import tell_story
from bids_app.inputs.words import read_transcript
from cortexicon import InputError, embed_words
from pipelines.language.causal import CausalModel
from pipelines.language.hub import find_checkpoint
from pipelines.language.tokens import tokenise

MODEL = "distilbert/distilgpt2"
WORDS = ['"Unbelievably,', "the", "Größe", "of", "—", "New York", "wasn't", "null", "日本", "<|endoftext|>", "42."]


@pytest.fixture(scope="module")
def tokenizer():
    return AutoTokenizer.from_pretrained(find_checkpoint(MODEL).folder)


@pytest.mark.parametrize("window", [6, None])
def test_vectors_match_one_pass_a_token(tokenizer, window):
    network = AutoModelForCausalLM.from_pretrained(find_checkpoint(MODEL).folder)
    ids, expected = [], []
    for word in WORDS:
        encoded = tokenizer(f" {word}", return_offsets_mapping=True, split_special_tokens=True)
        states = []
        for token in encoded.input_ids:
            ids.append(token)
            with torch.no_grad():
                output = network.transformer(torch.tensor([ids[-(window or 1024) :]]), output_hidden_states=True)
            states.append([layer[0, -1].numpy() for layer in output.hidden_states])
        spoken = [any(c.isalnum() for c in f" {word}"[start:stop]) for start, stop in encoded.offset_mapping]
        expected.append(np.array(states)[spoken if any(spoken) else slice(None)].mean(axis=0))
    found = embed_words(WORDS, MODEL, "exact", context_tokens=window)
    assert found.shape == (7, len(WORDS), 768)
    np.testing.assert_allclose(found, np.stack(expected, axis=1), atol=2e-3)


def test_no_vector_depends_on_a_later_word():
    words = list(tell_story(40).text)
    first, second = (embed_words(text, MODEL, "exact", context_tokens=16) for text in (words, [*words[:30], "zebra"]))
    np.testing.assert_allclose(first[:, :30], second[:, :30], atol=2e-3)


def test_the_podcast_has_its_published_tokens(shared, tokenizer):
    tokens = tokenise(read_transcript(shared / "data/podcast/stimuli/podcast_transcript.csv").text, tokenizer)
    assert (len(tokens.ids), tokens.word.max() + 1) == (5491, 5136)


@pytest.mark.parametrize(
    ("name", "expected"), [(MODEL, 77.87), pytest.param("openai-community/gpt2", 51.91, marks=pytest.mark.slow)]
)
def test_perplexity_on_the_podcast(shared, name, expected):
    model = CausalModel(find_checkpoint(name))
    words = read_transcript(shared / "data/podcast/stimuli/podcast_transcript.csv").text
    surprisals = model.surprisals(tokenise(words, model.tokenizer))
    print(f"Perplexity of {name} on the podcast: {np.exp(surprisals.mean()):.2f}")
    assert len(surprisals) == 5490
    assert np.exp(surprisals.mean()) == pytest.approx(expected, abs=0.05)


def test_mistakes_are_named(tmp_path):
    with pytest.raises(InputError, match=r"config\.json"):
        embed_words(["a"], str(tmp_path))
    with pytest.raises(InputError, match="Check its spelling"):
        embed_words(["a"], "not/a/model")
    with pytest.raises(InputError, match="none of them blank"):
        embed_words(["a", " "], MODEL)
