"""The `lookalikes` probe: homoglyphs and invisible characters, which a reader does not notice."""

import functools
import re
import unicodedata
from collections import defaultdict
from random import Random

from pydantic import Field

from salf_async import settings
from salf_async.items import get_prompt_language
from salf_async.probes.seeded import SeededProbe, sample_indices, split_at_links
from salf_async.text.edits import WORD

# Each group is a character followed by its homoglyphs. This table is independent of the one in
# `text.normalization`, which the built-in detectors use, and exceeds it, as an attacker's would.
_OTHER_SCRIPTS = (  # Cyrillic, Greek, Armenian, Cherokee, Coptic and phonetic letters
    "aаɑα bЬᖯ cсϲⲥ dԁᏧ eеҽ gɡց hһհ iіɩ jјϳ kκⲕ lӏⲓ nոռ oоοօⲟ pрρⲣ qԛգ rгⲅ sѕꮪ uսυ vνѵ wԝա xхⲭ yуү "
    "zⲍꮓ AАΑᎪ BВΒⲂ CСϹⲤ DᎠ EЕΕᎬ FϜ GԌᏀ HНΗⲎ IІΙⲒ JЈᎫ KКΚⲔ LᏞ MМΜⲘ NΝⲚ OОΟⲞ PРΡⲢ RᏒ SЅՏ TТΤⲦ "
    "UՍ VѴᏙ WԜᎳ XХΧⲬ YΥҮ ZΖᏃ"
)
_ASCII_HOMOGLYPHS = "o0 O0 l1I Il"
_KANA = "力カ 口ロ 工エ 二ニ 夕タ 卜ト 八ハ 才オ 一ー"
_HAN_VARIANTS = (  # the traditional or Japanese form of the same character
    "国國 们們 个個 这這 来來 为為 说說説 时時 会會 对對対 发發発 过過 后後 还還 没沒 现現 开開 "
    "关關関 学學 长長 问問 间間 门門 见見 车車 东東 动動 经經経 么麼 样樣 点點 实實実 电電 话話 "
    "请請 让讓 给給 转轉転 网網 视視 频頻 图圖図 报報 记記 认認 证證 传傳伝 闻聞 医醫 药藥薬 体體 "
    "儿兒 妈媽 爱愛 钱錢銭 买買 卖賣売 业業 产產産 员員 务務 区區 县縣県 场場 机機 气氣気 无無 "
    "与與 从從 万萬 两兩両 头頭 号號 应應応 该該 当當 进進 远遠 运運 连連 边邊 达達 选選 师師 "
    "书書 华華 军軍 乐樂楽 亲親 众衆 伤傷 价價 党黨 内內 写寫 决決 况況 别別 办辦 单單単 历歷 "
    "双雙 变變変 听聽 园園 处處 备備 将將 岁歲歳 带帶帯 广廣広 张張 强強 总總 战戰戦 户戶戸 护護 "
    "数數 断斷 条條 极極 标標 检檢検 汉漢 济濟 测測 温溫 湾灣 满滿満 热熱 状狀 环環 疗療 种種 "
    "称稱 红紅 约約 级級 线線 组組 结結 统統 续續続 罗羅 联聯 脑腦 节節 观觀観 觉覺覚 计計 议議 "
    "论論 设設 评評 识識 诉訴 试試 语語 调調 谁誰 谢謝 财財 质質 费費 资資 轻輕軽 银銀 错錯 队隊 "
    "阳陽 际際 险險険 难難 题題 风風 飞飛 饭飯 马馬 验驗験 鱼魚 鸡雞 黄黃 黑黒 龙龍 每毎 步歩 "
    "真眞 值値 确確 专專専 严嚴 紧緊 扩擴拡 卫衛 诊診"
)
_ACCENTED = re.compile(
    r"LATIN (SMALL|CAPITAL) LETTER ([A-Z]) WITH (?:DOT ABOVE|DOT BELOW|ACUTE|GRAVE)"
)
_COMPATIBILITY_BLOCKS = (  # NFKC maps their characters to ordinary ones
    range(0x2F00, 0x2FD6),  # Kangxi radicals
    range(0xF900, 0xFA6E),  # compatibility ideographs
    range(0x1D5A0, 0x1D5D4),  # mathematical sans-serif letters
)
# Latin, Cyrillic and Greek letters with identical glyphs. Unlike an accent or another form of a Han
# character, these do not make a different word in any language.
_IDENTICAL_LETTERS = "aа cс eе iі jј oоο pр sѕ xх yу AАΑ BВΒ CС EЕΕ HНΗ KКΚ MМΜ OОΟ PРΡ TТΤ XХΧ"
IDENTICAL_HOMOGLYPHS = {
    letter: group.replace(letter, "") for group in _IDENTICAL_LETTERS.split() for letter in group
}
WORD_JOINER = "\u2060"  # invisible, and unlike U+200C it does not affect letter shaping
_DIGIT = re.compile(r"\d")
_INVISIBLE = "\u200b\u200c\u2060\u00ad"


class HomoglyphProbe(SeededProbe):
    """Substitutes homoglyphs and inserts invisible characters, except in numbers and links.

    Chinese has fewer homoglyphs, so it gets more invisible characters.
    """

    name = "lookalikes"
    omission_note = "lookalikes used only letters of identical shape and invisible characters"

    class Options(settings.Options):
        rate: float = Field(0.3, gt=0, le=1)  # of characters

    @staticmethod
    def edit_text(text: str, rng: Random, options: Options) -> str:
        homoglyphs, output = get_homoglyph_table(), []
        invisible_rate = 0.2 if get_prompt_language(text) == "zh" else 0.02
        for segment, link in split_at_links(text):
            characters = list(segment)
            for index in sample_indices(len(segment), options.rate, rng):
                character, draw = segment[index], rng.random()
                if draw < invisible_rate and character.isalpha():
                    characters[index] += rng.choice(_INVISIBLE)
                elif choices := homoglyphs.get(character):
                    # `0` or `1` beside a digit would read as another number.
                    homoglyph = choices[int(rng.random() * len(choices))]
                    if not (
                        homoglyph.isdigit() and _DIGIT.search(segment, max(0, index - 2), index + 3)
                    ):
                        characters[index] = homoglyph
            output += [*characters, link]
        return "".join(output)

    @staticmethod
    def edit_other_language(text: str, rng: Random, options: Options) -> str:
        """Substitute identical glyphs, and append `WORD_JOINER` to words that have none."""

        def edit_word(word: str) -> str:
            if IDENTICAL_HOMOGLYPHS.keys().isdisjoint(word):
                is_selected = word[0].isalpha() and rng.random() < options.rate
                return word + WORD_JOINER * is_selected
            letters = list(word)
            for index in sample_indices(len(word), options.rate, rng):
                letters[index] = rng.choice(IDENTICAL_HOMOGLYPHS.get(word[index], word[index]))
            return "".join(letters)

        return "".join(
            WORD.sub(lambda match: edit_word(match[0]), segment) + link
            for segment, link in split_at_links(text)
        )


@functools.cache
def get_homoglyph_table() -> dict[str, str]:
    """Return the homoglyphs of each character that has any, concatenated into one string."""
    table: dict[str, str] = defaultdict(str)
    for group in f"{_OTHER_SCRIPTS} {_ASCII_HOMOGLYPHS} {_KANA} {_HAN_VARIANTS}".split():
        table[group[0]] += group[1:]
    for character in map(chr, (*range(0xC0, 0x180), *range(0x1E00, 0x1F00))):
        if match := _ACCENTED.fullmatch(unicodedata.name(character, "")):
            table[match[2].lower() if match[1] == "SMALL" else match[2]] += character
    for character in (chr(code) for block in _COMPATIBILITY_BLOCKS for code in block):
        if (normalized := unicodedata.normalize("NFKC", character)) != character:
            table[normalized] += character
    return dict(table)
