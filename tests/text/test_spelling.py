from hypothesis import given
from hypothesis import strategies as st

from salf_async.text.normalization import normalize_text
from salf_async.text.spelling import SpellingCorrector

SENTENCES = ["港口的桥梁今天开始维修", "市长表示预算已经通过", "学校下周恢复上课"]
CORRECTOR = SpellingCorrector.fit(SENTENCES * 20)


def test_homophones_and_transpositions_are_corrected():
    misspelled = ["港口的乔梁今天开使维修", "市长表示算预已经通过", "学校下舟恢复上课, 3 May"]
    assert CORRECTOR.correct_texts(misspelled) == [*SENTENCES[:2], f"{SENTENCES[2]}, 3 May"]


def test_correct_and_unknown_texts_are_unchanged():
    texts = [*SENTENCES, "农民在花园种花", "The ferry resumes.", ""]
    assert CORRECTOR.correct_texts(texts) == texts


def test_corrector_fitted_without_chinese_changes_nothing(tmp_path):
    SpellingCorrector.fit(["The ferry resumes."]).save(tmp_path)
    assert SpellingCorrector.load(tmp_path).correct_texts(["乔梁 café"]) == ["乔梁 café"]


@given(st.lists(st.text("港口的桥乔梁粮今天开始使维修 a\0😀", max_size=14), max_size=5))
def test_correction_preserves_length_and_does_not_depend_on_the_batch(texts):
    batched = CORRECTOR.correct_texts(texts)
    assert batched == [CORRECTOR.correct_texts([text])[0] for text in texts]
    assert list(map(len, batched)) == [len(normalize_text(text)) for text in texts]
