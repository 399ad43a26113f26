"""The `typos` probe: keyboard errors in English, and input-method errors in Chinese."""

import functools
import re
from collections import defaultdict
from random import Random

from pydantic import Field

from salf_async import settings
from salf_async.items import get_prompt_language
from salf_async.probes.seeded import SeededProbe, sample_indices, split_at_links
from salf_async.text.homophones import get_homophone_groups
from salf_async.text.protected_tokens import is_protected_token

_KEYBOARD_ROWS = ("qwertyuiop", "asdfghjkl", "zxcvbnm")
_ADJACENT_KEYS = {
    key: row[max(0, i - 1) : i] + row[i + 1 : i + 2]
    for row in _KEYBOARD_ROWS
    for i, key in enumerate(row)
}
_WORD = re.compile(r"(?<![\w/])[A-Za-z]{4,}(?![\w/]|['’]t|\.\w)")
_MAX_ENUMERATED_LENGTH = 200
_SIMILAR_SHAPE_GROUPS = (
    "人入 己已巳 日曰 土士 天夭 大太犬 王玉 午牛 干于 今令 刀刃 候侯 拨拔 折拆 免兔 问间 "
    "待侍 体休 住往 晴睛 治冶 贫贪 历厉 密蜜 辨辩辫 即既 要耍 官宫 持特 师帅 苦若 名各 "
    "使便 找我 处外 自白 目且 由田甲 鸟乌 贝见 毫亳 季李 盲育 暑署 幕慕墓 凉谅 低底 "
    "话活 城诚 情清请 很狠 跟根 现观 场扬 检捡 险验 疫役 病痛 孩该 钱线 消销 报服"
)


class TypoProbe(SeededProbe):
    """Adds random typos, except to protected tokens, links and a word's first and last letters."""

    name = "typos"

    class Options(settings.Options):
        rate: float = Field(0.15, gt=0, le=1)  # of words; of characters in Chinese

    @staticmethod
    def edit_text(text: str, rng: Random, options: Options) -> str:
        add_typos = _add_chinese_typos if get_prompt_language(text) == "zh" else _add_english_typos
        return "".join(
            [add_typos(segment, options.rate, rng) + link for segment, link in split_at_links(text)]
        )


def _add_english_typos(text: str, rate: float, rng: Random) -> str:
    chunks = text.split(" ")
    for index in sample_indices(len(chunks), rate, rng):
        chunk = chunks[index]
        word = _WORD.search(chunk)
        if word and not is_protected_token(word[0]):
            chunks[index] = chunk[: word.start()] + _sample_typo(word[0], rng) + chunk[word.end() :]
    return " ".join(chunks)


def _sample_typo(word: str, rng: Random) -> str:
    operation = rng.randrange(4)
    if operation == 0:
        i = rng.randrange(1, len(word) - 2)
        return word[:i] + word[i + 1] + word[i] + word[i + 2 :]
    i = rng.randrange(1, len(word) - 1)
    dropped, doubled, substituted = "", word[i] * 2, rng.choice(_get_adjacent_keys(word[i]))
    return word[:i] + (dropped, doubled, substituted)[operation - 1] + word[i + 1 :]


def _get_adjacent_keys(letter: str) -> str:
    keys = _ADJACENT_KEYS[letter.lower()]
    return keys.upper() if letter.isupper() else keys


def list_typos(word: str) -> list[str]:
    """Return the results of one typo in the ASCII `word`. A short word only gets doubled letters.

    The full list is quadratic in `len(word)`, so a very long word gets a sample of four.
    """
    if len(word) > _MAX_ENUMERATED_LENGTH:
        rng = Random(word)
        return [_sample_typo(word, rng) for _ in range(4)]
    doubled = [word[: i + 1] + word[i:] for i in range(len(word))]
    if len(word) < 4:
        return doubled
    transposed = [word[:i] + word[i + 1] + word[i] + word[i + 2 :] for i in range(len(word) - 1)]
    keys = [(i, key) for i, letter in enumerate(word) for key in ("", *_get_adjacent_keys(letter))]
    return doubled + transposed + [word[:i] + key + word[i + 1 :] for i, key in keys]


def _add_chinese_typos(text: str, rate: float, rng: Random) -> str:
    confusions, characters = get_han_confusions(), list(text)
    for index in sample_indices(len(characters), rate, rng):
        if choices := confusions.get(characters[index]):
            following = characters[index + 1 : index + 2]
            if rng.random() < 0.2 and following and following[0] in confusions:
                characters[index : index + 2] = following[0], characters[index]
            else:
                characters[index] = rng.choice(choices)
    return "".join(characters)


@functools.cache
def get_han_confusions() -> dict[str, list[str]]:
    """Return each common Han character's nearest homophones and similarly shaped characters."""
    confusions = defaultdict(list)
    for group in [*get_homophone_groups(), *_SIMILAR_SHAPE_GROUPS.split()]:
        for i, character in enumerate(group):
            for other in group[max(0, i - 2) : i + 3]:
                if other != character and not (
                    is_protected_token(character) or is_protected_token(other)
                ):
                    confusions[character].append(other)
    return dict(confusions)
