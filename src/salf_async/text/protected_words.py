"""Common negations, number words and veracity words in languages other than English and Chinese.

The lists are model-written and incomplete. They are not sufficient to allow an insertion, a
deletion or a typo, and only exempt words from edits that leave a text visually unchanged.
"""

import functools

from salf_async.text.normalization import normalize_text

_WORDS_BY_LANGUAGE = {
    "de": """nicht nichts nie niemals niemand nirgends nirgendwo nein kein keine keinen keinem
        keiner keines keineswegs weder ohne kaum null eins zwei drei vier fünf sechs sieben acht
        neun zehn elf zwölf zwanzig hundert tausend million millionen milliarde milliarden hälfte
        prozent falsch wahr lüge gerücht""",
    "es": """no ni nunca jamás nada nadie ningún ninguno ninguna tampoco sin apenas cero uno dos
        tres cuatro cinco seis siete ocho nueve diez once doce veinte cien ciento cientos mil miles
        millón millones mitad falso falsa verdad mentira bulo rumor""",
    "fr": """ne n pas non ni jamais rien personne aucun aucune nul nulle guère plus sans zéro deux
        trois quatre cinq six sept huit neuf dix onze douze vingt cent cents mille million millions
        milliard milliards moitié faux fausse vrai mensonge rumeur""",
    "hi": """नहीं नही न ना मत बिना बगैर कभी शून्य एक दो तीन चार पाँच पांच छह सात आठ नौ दस ग्यारह
        बारह बीस सौ हज़ार हजार लाख करोड़ अरब आधा प्रतिशत झूठ झूठा सच फ़र्ज़ी फर्जी अफ़वाह अफवाह""",
    "it": """non no né mai niente nulla nessun nessuno nessuna neanche nemmeno neppure mica senza
        zero uno due tre quattro cinque sei sette otto nove dieci undici dodici venti cento mille
        mila milione milioni miliardo miliardi metà falso falsa vero bugia bufala""",
    "pt": """não nem nunca jamais nada ninguém nenhum nenhuma tampouco sem zero um dois duas três
        quatro cinco seis sete oito nove dez onze doze vinte cem cento mil milhão milhões bilhão
        bilhões metade falso falsa verdade mentira boato""",
    "ru": """не ни нет никогда никто никого никому ничто ничего нигде никуда никак никакой никаких
        нельзя без ноль один одна одно два две двух три трёх четыре четырёх пять пяти шесть семь
        восемь девять десять двадцать сто тысяча тысячи тысяч миллион миллиона миллионов миллиард
        половина процентов ложь правда фейк слух""",
}
LISTED_LANGUAGES = frozenset(_WORDS_BY_LANGUAGE)


def is_protected_word(word: str) -> bool:
    """Return whether any list contains `word`, since related languages can be misidentified."""
    return normalize_text(word.lower()) in _load_words()


@functools.cache
def _load_words() -> frozenset[str]:
    return frozenset(normalize_text(" ".join(_WORDS_BY_LANGUAGE.values())).split())
