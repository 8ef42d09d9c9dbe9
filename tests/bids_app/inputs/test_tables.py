import csv
import unicodedata

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from praatio import textgrid

from bids_app.inputs.findings import Findings
from bids_app.inputs.models import of_conditions
from bids_app.inputs.models.rdm_files import read_rdm
from bids_app.inputs.models.stimuli import Stimuli, StimulusTable
from bids_app.inputs.tables import read_table
from bids_app.inputs.words import read_transcript
from bids_app.settings import Settings
from cortexicon import InputError

WORDS = ("null", "NA", "None", "Größe", "one,", 'say "hi"', "a;b")
ONSETS = [0.5, 1.25, 2.0, 1.9, 3.125, 4.0, 1200.5]


@pytest.fixture
def file(tmp_path):
    def write(text, name="table.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


@given(
    separator=st.sampled_from("\t,;"),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig"]),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    header=st.sampled_from([("word", "start", "end"), ("item", "onset", "offset"), (" Word ", "ONSET", "x")]),
    above=st.sampled_from([[], [["My study"]], [["My study", "", ""], []], [["Exported:", "today", ""]]]),
    form=st.sampled_from(["NFC", "NFD"]),
)
def test_a_transcript_reads_the_same_however_it_was_saved(
    tmp_path_factory, separator, decimal, encoding, newline, quoting, header, above, form
):
    rows = [
        [unicodedata.normalize(form, w), str(t).replace(".", decimal), "9"] for w, t in zip(WORDS, ONSETS, strict=True)
    ]
    path = tmp_path_factory.mktemp("table") / "words.csv"
    with path.open("w", encoding=encoding, newline="") as stream:
        writer = csv.writer(stream, delimiter=separator, lineterminator=newline, quoting=quoting)
        writer.writerows([*above, header, *rows[:3], [], ["", "", ""], *rows[3:]])
    words = read_transcript(path)
    assert (words.text, list(words.onsets_s)) == (WORDS, ONSETS)


def test_a_workbook_and_a_textgrid_are_the_same_transcript(tmp_path):
    book = openpyxl.Workbook()
    for row in [["Title"], [], [None, "word", "onset"], *([None, *row] for row in zip(WORDS, ONSETS, strict=True))]:
        book.active.append(row)
    book.save(tmp_path / "words.xlsx")
    assert read_transcript(tmp_path / "words.xlsx").text == WORDS

    grid = textgrid.Textgrid()
    grid.addTier(textgrid.IntervalTier("phones", [(0, 1, "n")], 0, 9))
    grid.addTier(textgrid.IntervalTier("words", [(n + 0.5, n + 1, word) for n, word in enumerate(WORDS)], 0, 9))
    grid.save(str(tmp_path / "words.TextGrid"), "long_textgrid", includeBlankSpaces=True)
    words = read_transcript(tmp_path / "words.TextGrid")
    assert (words.text, list(words.onsets_s)) == (WORDS, [n + 0.5 for n in range(7)])


def test_in_a_tsv_a_lone_quote_is_a_word_and_only_na_is_missing(file):
    words = read_transcript(file('onset\tword\n1\t"\n2\tn/a\nn/a\t"Well\n4\tnan\n', "events.tsv"))
    assert words.text == ('"', '"Well', "nan")
    np.testing.assert_array_equal(words.onsets_s, [1, np.nan, 4])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("word,onset\n", "no word"),
        ("wrd,onset\na,1\n", "Did you mean wrd"),
        ("word,onset,onset\na,1,2\n", "more than one column"),
        ("word,onset\na,1\nb,2 s\n", 'line 3: "2 s"'),
        ("word,onset\na,1\nb,2\none,,3\n", "line 4: there are 3 cells"),
        ("word,onset\na,1,5\nb,2,5\nc,3,5\n", "3 cells"),
        ('word,onset\na,1\n"b,2\nc,3\nd",4\n', "line 3: a double quote"),
        ("word\tonset\na\t1.5\nb\t1,234\n", "one decimal mark"),
        ("word,onset\na,100\nb,1\n", "order spoken"),
    ],
)
def test_what_is_ambiguous_names_its_cause(file, text, message):
    with pytest.raises(InputError, match=message):
        read_transcript(file(text))


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_not_guessed(file, encoding):
    with pytest.raises(InputError, match="not UTF-8"):
        read_table(file("word,onset\nGröße,1\n", encoding=encoding))


def test_real_tables_read_whole(shared):
    podcast = read_transcript(shared / "data/podcast/stimuli/podcast_transcript.csv")
    assert (len(podcast.text), podcast.text[1], (np.diff(podcast.onsets_s) < 0).sum()) == (5136, "one,", 19)
    by_token = read_transcript(shared / "data/podcast/stimuli/gpt2-xl/transcript.tsv")
    assert by_token.text == podcast.text
    assert len(read_transcript(shared / "data/film/stimuli/annotations/sound/sound_annotation_words.tsv").text) == 446
    assert len(read_table(shared / "data/norms/glasgow_norms.csv").rows) == 5553


@pytest.mark.parametrize(
    "text",
    [
        ",a,b,c\na,0,1,2\nb,1,0,3\nc,2,3,0\n",
        "a\tb\tc\na\t0\t1\t2\nb\t1\t0\t3\nc\t2\t3\t0\n",
        "word;C;x;a;b\nb;3;9;1;0\nx;9;0;9;9\nC;0;9;2,0;3\na;2;9;0;1\n",
        ",a,b,c\na,,,\nb,1,,\nc,2,3,\n",
        ",a,b,c\na,0\nb,1,0\nc,2,3,0\n",
    ],
    ids=["pandas", "R", "other order, case and labels", "one triangle", "ragged triangle"],
)
def test_an_rdm_is_matched_by_label(file, text):
    np.testing.assert_array_equal(read_rdm(file(text), ("a", "b", "c")), [[0, 1, 2], [1, 0, 3], [2, 3, 0]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (",a,b\na,0,1\nb,1,0\n", "lacks the conditions c"),
        (",a,b,c\na,0,1,2\nb,5,0,3\nc,2,3,0\n", "not symmetric.*a and b"),
        (",a,b,c\na,1,.1,.2\nb,.1,1,.3\nc,.2,.3,1\n", "similarity"),
        (",a,b,c\na,0,1,\nb,1,0,3\nc,,3,0\n", "no distance between a and c"),
        ("0,1,2\n1,0,3\n2,3,0\n", "condition labels"),
        (",a,b,c,c\na,0,1,2,2\nb,1,0,3,3\nc,2,3,0,0\nc,2,3,0,0\n", "more than once"),
    ],
)
def test_a_wrong_rdm_says_how(file, text, message):
    with pytest.raises(InputError, match=message):
        read_rdm(file(text), ("a", "b", "c"))


def test_two_conditions_cannot_share_a_row_of_an_rdm(file):
    with pytest.raises(InputError, match='only "a" for the conditions A, a'):
        read_rdm(file(",a,b,c\na,0,1,2\nb,1,0,3\nc,2,3,0\n"), ("A", "a", "b", "c"))


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('n,x\n"1,250",2.5\n"15,300",3\n', None),
        ('n,x\n"1,250",2\n820,3\n', None),
        ("n;x\n1.250;2,5\n820;3\n", None),
        ("n;x\n1,250;2,5\n820;3\n", [1.25, 820]),
        ("n;x\n1,250;2\n15,300;3\n", [1.25, 15.3]),
        ("n\tx\n1.250\t2\n820\t3\n", [1.25, 820]),
        ("onset\tword\n1.250\tabout\n2.500\t10,000\n", [1.25, 2.5]),
    ],
)
def test_thousands_are_not_taken_for_decimals(file, text, expected):
    if expected:
        assert read_table(file(text)).numbers(0).tolist() == expected
    else:
        with pytest.raises(InputError, match=r"on line \d could mark thousands or decimals"):
            read_table(file(text)).numbers(0)


def stimuli_of(path, **options):
    settings = Settings(bids_dir=path, output_dir=path, level="participant", **options)
    conditions = ("Größe", "ice cream", "null")
    return Stimuli(conditions, StimulusTable(settings), conditions), settings, Findings()


def test_ratings_find_each_word_in_its_own_form(file, tmp_path):
    rows = "Word;Size\nNULL;7\nIce cream;9\nice\N{NO-BREAK SPACE}cream;2,5\n" + unicodedata.normalize(
        "NFD", "größe;1\n"
    )
    (model,) = of_conditions.ratings(*stimuli_of(tmp_path, ratings=file(rows)))
    np.testing.assert_array_equal(model.rdms.by_layer[None][0], [0, 1.5, 6])
    with pytest.raises(InputError, match="several forms"):
        next(of_conditions.ratings(*stimuli_of(tmp_path, ratings=file(rows + "Null;3\n"))))


@pytest.mark.parametrize(
    ("read", "option", "text", "message"),
    [
        (
            of_conditions.rdm_tables,
            "model_rdm",
            ",Größe,ice cream,null\nGröße,0\nice cream,1,0\nnull,1,1,0\n",
            "is constant",
        ),
        (
            of_conditions.condition_features,
            "features",
            ",a,b,c\nGröße,1,2,3\nice cream,1,,2\nnull,3,1,1\n",
            '"b" for ice cream',
        ),
    ],
)
def test_a_table_that_makes_no_model_says_why(file, tmp_path, read, option, text, message):
    stimuli, settings, findings = stimuli_of(tmp_path, **{option: (str(file(text)),)})
    assert not list(read(stimuli, settings, findings)) and message in findings.problems[0]


def test_labels_do_not_stand_in_for_a_stimulus_table_with_no_rows(file, tmp_path):
    with pytest.raises(InputError, match="gives no condition a text"):
        stimuli_of(tmp_path, stimuli=file("condition,text\n"))
