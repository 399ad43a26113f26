from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from salf_async.probes.homoglyphs import HomoglyphProbe
from salf_async.text.language import identify_dataset_language, identify_language


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("La jueza nunca cerró la estación de Quintemar", "es"),
        ("Muere un famoso actor", "es"),
        ("Wali kota menutup klinik di Pardelos", "id"),
        ("PM Modi ने स्कूल बंद नहीं किया", "hi"),
        ("Совет не закрыл школу в Брезалии", "ru"),
        ("東京で地震", "ja"),
        ("円安加速", "ja"),
        ("서울 지진", "ko"),
        ("COVID-19 ระบาดหนัก", "th"),
    ],
)
def test_short_text_is_identified(text, expected):
    assert identify_language(text) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", "en"),
        ("Cases & Latest Updates", "en"),
        ("Jennifer Lopez, Antonio Banderas Reunite", "en"),
        ("Mayor shouts “не надо” at the council meeting", "en"),
        ("北京地震", "zh"),
        ("台灣發生地震，民眾請注意安全", "zh"),
        ("我の小店开业了(ノ°Д°)ノ", "zh"),
        ("@青禾日报这是真的吗 http://t.cn/abc", "zh"),
    ],
)
def test_names_and_mixed_scripts_keep_english_and_chinese(text, expected):
    assert identify_language(text) == expected


def test_homoglyphs_do_not_change_the_language():
    text = "Council closes village library despite protests"
    perturbed = [
        HomoglyphProbe.edit_text(text, Random(seed), HomoglyphProbe.Options()) for seed in range(20)
    ]
    assert {identify_language(text, "en") for text in perturbed} == {"en"}


def test_dataset_language_decides_uncertain_texts():
    texts = ["Air kelapa obat covid", "Polisi tangkap pelaku", "Gempa guncang Jakarta"]
    texts += ["Wali kota menutup klinik di Pardelos", "Presiden menutup pasar"]
    prior = identify_dataset_language(texts)
    assert {identify_language(text, prior) for text in texts} == {"id"}
    assert identify_language("The mayor closed the market of Miralcor", prior) == "en"


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.text(st.characters(), max_size=30), st.sampled_from([None, "en", "zh", "ja", "es"]))
def test_every_text_gets_a_two_letter_code(text, prior):
    assert len(identify_language(text, prior)) == 2
