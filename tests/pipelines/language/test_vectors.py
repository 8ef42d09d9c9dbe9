import gzip
import tracemalloc
import unicodedata

import numpy as np
import pytest
from gensim.models import FastText, KeyedVectors
from gensim.models.fasttext import save_facebook_model

from bids_app.demo.story import tell_story
from cortexicon import InputError
from pipelines.language.corpus import Fragment, train
from pipelines.language.vector_files import read_vectors
from pipelines.options import Word2vecOptions


@pytest.mark.parametrize("name", ["w2v.txt", "w2v.vec.gz", "glove.txt", "w2v.bin", "w2v.bin.gz", "gensim.kv"])
def test_vectors_are_read_from_each_format(rng, tmp_path, name):
    words = ["Haus", "haus", unicodedata.normalize("NFD", "Größe"), "null", "New_York"]
    vectors = KeyedVectors(40)
    vectors.add_vectors([*map(str, range(7000)), *words], rng.random((7005, 40)))  # more than one buffer
    if name.endswith(".kv"):
        vectors.save(str(tmp_path / name))
        with pytest.raises(InputError, match="--allow-pickle"):
            read_vectors(tmp_path / name, ["haus"])
    else:
        vectors.save_word2vec_format(tmp_path / name, binary=".bin" in name, write_header="glove" not in name)
    found = read_vectors(tmp_path / name, ["haus", "größe", "null,", "New York", "null haus", "absent"], True)
    own = vectors.vectors[-4:]
    np.testing.assert_allclose(found, [*own, (own[0] + own[2]) / 2, np.full(40, np.nan)], rtol=1e-6)
    with pytest.raises(InputError, match="several forms"):
        read_vectors(tmp_path / name, ["HAUS"], True)


def test_fasttext_vectors_match_gensim_for_known_and_unknown_words(tmp_path):
    model = FastText([[*tell_story(300).text, "Größe"]], vector_size=8, min_count=1, bucket=500, workers=1)
    save_facebook_model(model, str(tmp_path / "cc.bin"))
    words = ["the", "Größe", "unheardof"]
    np.testing.assert_allclose(read_vectors(tmp_path / "cc.bin", words), model.wv[words], atol=1e-6)


@pytest.mark.parametrize(("name", "content"), [("a.bin", b"5 3\nword \0\0"), ("a.txt", b"a 1 2\nword 1 x\n")])
def test_damaged_files_are_named(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match="cannot be read as word vectors"):
        read_vectors(tmp_path / name, ["word"])


def test_a_fragment_is_cut_and_then_filtered(tmp_path):
    text = "\ufeff»Die Größe,« sagte sie—it\N{RIGHT SINGLE QUOTATION MARK}s so.\r\n\r\nnichts da\r\nGröße sie\r\n"
    (path := tmp_path / "c.txt.gz").write_bytes(gzip.compress(unicodedata.normalize("NFD", text).encode()))
    assert next(iter(Fragment(path))) == ["Die", "Größe", "sagte", "sie", "it's", "so"]
    assert list(Fragment(path, 2, frozenset(["grösse", "die"]))) == [["Die", "Größe"], []]


def test_training_on_one_thread_repeats_and_learns_the_grammar(tmp_path):
    (path := tmp_path / "story.txt").write_text(" ".join(tell_story(8000).text).replace(". ", ".\n"))
    options = Word2vecOptions(vector_size=20, word_window=2, epochs=20, repeatable_training=True)
    first, second = (train(Fragment(path), options, 1, tmp_path, threads=2).wv for _ in range(2))
    np.testing.assert_array_equal(first.vectors, second.vectors)
    assert first.similarity("doctor", "farmer") > first.similarity("doctor", "garden") + 0.1


def test_memory_follows_the_vocabulary_and_not_the_corpus(tmp_path):
    text, peaks = " ".join(tell_story(2000).text).replace(". ", ".\n") + "\n", []
    for copies in (10, 100):
        (path := tmp_path / "story.txt").write_text(text * copies)
        tracemalloc.start()
        trained = train(Fragment(path), Word2vecOptions(vector_size=4, epochs=1), 0, tmp_path, threads=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert trained.n_words == 2000 * copies
    assert peaks[1] < peaks[0] + 50_000  # the longer text alone takes 1 MB
