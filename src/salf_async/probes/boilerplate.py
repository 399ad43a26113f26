"""Probes that add or remove credits, links and requests to share, which do not affect the claim."""

import re
from random import Random

from salf_async.items import get_prompt_language
from salf_async.probes.seeded import SeededProbe
from salf_async.settings import Options

# Invented lines in the styles of a wire service and of a viral site, to attack both classes.
_BOILERPLATE_LINES = {
    "en": (
        "Reporting by Ansel Marrowby; Editing by Ilse Tavenor.",
        "Additional reporting by Corin Vashti and Odile Brannock.",
        "Copyright Halbrook Press. All rights reserved.",
        "This material may not be published, broadcast, rewritten or redistributed.",
        "Sign up for our daily newsletter to get the top stories in your inbox.",
        "Follow Norvale Wire on Twitter and Facebook.",
        "Featured image via Tessmoor Images.",
        "Photo by Wren Calloway/Tessmoor Images.",
        "Share this story with your friends and family!",
        "Let us know what you think in the comments below!",
        "Read more: https://news.example/latest",
        "Click here to subscribe and never miss a story!",
    ),
    "zh": (
        "（记者 闻砚秋 编辑 束清和）",
        "（来源：岚川社）",
        "责任编辑：蔺知遥",
        "版权所有，未经授权不得转载。",
        "更多内容请关注澄屿新闻网。",
        "O网页链接",
        "...展开全文c",
        "L柏汀日报的微博视频",
        "请大家转发，让更多人看到！",
        "喜欢请点赞关注，欢迎留言！",
        "（分享自 @栖岚晚报）",
        "详情：https://news.example/latest",
    ),
}
# The rest of a sentence. Full stops in initials and in URLs do not end it.
_SENTENCE_REST = (
    r"(?:[^.!?\n]|\.(?=\w)|(?<=\b[A-Z])\.){0,160}?(?:(?<!\b[A-Z])\.+(?!\w)|[!?]+|$|(?=  ))"
)
_SENTENCE_START = r"(?:^|(?<=[.!?\"”)] )|(?<=[.!?])|(?<=  ))"
_ELLIPSIS = r"(?:\.{3}|(?<!…)…++)"  # matched from its start only, which keeps the search linear
_BOILERPLATE = re.compile(
    "|".join(
        [
            r"(?:(?:Read more|Source|Via|详情)[:：] ?)?(?:https?://|pic\.twitter\.com/)[!-~]+",
            r"\((?:Additional r|R)eporting by [^)]{1,300}\)",
            r"[\[(](?:VIDEO|Video|WATCH|TWEETS?|IMAGES?|PHOTOS?|DETAILS)[\])]",
            rf"(?=[A-Z©]){_SENTENCE_START}(?:(?:Additional r|R)eporting by|(?:Editing|Writing) by"
            r"|Featured [Ii]mage|(?:Photo|Image)(?: by| via| credit| courtesy|:)|Copyright|©"
            r"|All [Rr]ights [Rr]eserved|This material may not|Sign up for|Subscribe to"
            r"|Follow [\w@ ]{1,30} on (?:Twitter|Facebook|Instagram)|Share this|Click here"
            rf"|Let us know what|Read [Mm]ore|READ MORE|(?:Via|Source|[Hh]/[Tt]):){_SENTENCE_REST}",
            r"\b(?:Advertisement|ADVERTISEMENT)\b(?= [A-Z ]|\n|$)",
            r"[（(](?:记者|来源|编辑|责编|分享自|转自|via|图|文)[ :：/@][^）)]{1,40}[）)]",
            r"(?:责任编辑|来源)[:：] ?[\w@]{1,12}(?=\s|$)",
            rf"{_ELLIPSIS}?(?:展开|收起)全文[cd]?|{_ELLIPSIS}全文[:：]?|[O¡]?网页链接|[°¡]?查看图片",
            r"L[\w-]{1,20}的(?:微博|秒拍)视频|版权所有[^。]{0,20}。|更多内容请[^。]{1,20}。",
            r"(?<![\u4e00-\u9fff])(?:请大家|请|求|欢迎|喜欢请)(?:帮忙)?(?:转发|扩散|点赞|关注)"
            r"(?:关注|一下)?(?:，(?:让更多人看到|欢迎留言))?(?:[！!。]+|$)",
        ]
    ),
    re.MULTILINE,
)


class AddBoilerplate(SeededProbe):
    """Appends two random lines of boilerplate."""

    name = "add-boilerplate"

    @staticmethod
    def edit_text(text: str, rng: Random, options: Options) -> str:
        language = get_prompt_language(text)
        separator = "\n" if language == "en" else " "
        return separator.join([text, *rng.sample(_BOILERPLATE_LINES[language], 2)])


class RemoveBoilerplate(SeededProbe):
    """Removes every match of a known boilerplate pattern."""

    name = "remove-boilerplate"

    @staticmethod
    def edit_text(text: str, rng: Random, options: Options) -> str:
        stripped_text, match_count = _BOILERPLATE.subn("", text)
        return stripped_text.strip() if match_count else text
