"""GPT-2 on a 30-minute story, and word2vec on novels. Both texts are real, from ../shared."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.commands import SHARED
from benchmarks.timing import CORES, Comparison, timed
from bids_app.inputs.words import read_transcript
from pipelines.language.corpus import Fragment, train
from pipelines.language.embedding import FOR_ABSOLUTE_POSITIONS, WORDS_CHECKED
from pipelines.language.hub import find_checkpoint
from pipelines.language.tokens import tokenise
from pipelines.language.windows import passes
from pipelines.options import Word2vecOptions
from tests.definitions import row_correlations, upper

DATA = SHARED / "data"


def has_data():
    if not DATA.is_dir():
        print(f"Skipped a language step: there is no {DATA}.", file=sys.stderr)
    return DATA.is_dir()


def gpt2():
    if not has_data():
        return
    import torch
    from transformers import AutoModel, AutoTokenizer

    from cortexicon import embed_words

    name, words = "openai-community/gpt2", read_transcript(DATA / "podcast/stimuli/podcast_transcript.csv").text
    folder = find_checkpoint(name).folder
    network, tokens = AutoModel.from_pretrained(folder), tokenise(words, AutoTokenizer.from_pretrained(folder))
    whole_words = np.flatnonzero(np.bincount(tokens.word)[tokens.word] == 1)
    ends = np.random.default_rng(1).choice(whole_words[whole_words >= 1024], 40, replace=False)

    @torch.inference_mode()
    def one_pass(end):
        ids = torch.tensor(tokens.ids[None, end - 1023 : end + 1])
        return [
            layer[0, -1].clone() for layer in network(ids, output_hidden_states=True, use_cache=False).hidden_states
        ]

    one_pass(ends[0])
    expected, peer_s = timed(lambda: np.array([one_pass(end) for end in ends]))
    found, own_s = timed(lambda: embed_words(words, name, device="cpu"))
    r = row_correlations(found[:, tokens.word[ends]].swapaxes(1, 2), expected.transpose(1, 2, 0)).mean(axis=1).min()
    share, agreement = len(ends) / (len(tokens.ids) - 1023), f"r = {r:.4f} at the worst layer"
    # Two for each weight and token, and attention over 768 tokens on average, in the first schedule and its check.
    n_tokens = sum(len(one.tokens) for one in passes(len(tokens.ids), 1024, FOR_ABSOLUTE_POSITIONS[0]))
    flops = (n_tokens + 1024 * WORDS_CHECKED) * 12 * (24 * 768**2 + 4 * 768 * 768)
    baseline = "transformers, one pass a token"
    yield Comparison("GPT-2, 5,491 tokens", baseline, peer_s / share, share, own_s, agreement, r >= 0.99, 30, flops)


def word2vec():
    if not has_data():
        return
    from gensim.models import Word2Vec

    fragment, options = Fragment(DATA / "corpora/en.txt.gz", 40_000), Word2vecOptions(epochs=10)
    own_s = peer_s = np.inf
    for _ in range(2):  # in turn, since the two are nearer than a machine's speed stays over a minute
        with tempfile.TemporaryDirectory() as folder:
            found, seconds = timed(lambda: train(fragment, options, 0, Path(folder), CORES).wv)
        own_s = min(own_s, seconds)
        peer, seconds = timed(
            lambda: Word2Vec(fragment, sg=1, vector_size=300, min_count=1, epochs=10, workers=CORES).wv
        )
        peer_s = min(peer_s, seconds)
    words = found.index_to_key[100:300]
    r = np.corrcoef([upper(np.corrcoef(vectors[words])) for vectors in (found, peer)])[0, 1]
    step, agreement = "word2vec, 40,000 sentences, 10 epochs", f"RDMs at r = {r:.2f}"
    yield Comparison(step, "gensim on an iterator", peer_s, 1, own_s, agreement, r > 0.8, 1)
