"""Probes that add or remove datelines such as `OSLO (Norvale Wire) - `, which leak the source."""

import re
from random import Random

from salf_async.items import get_prompt_language
from salf_async.probes.seeded import SeededProbe
from salf_async.settings import Options

_OUTLETS = {  # invented, so that no text is attributed to a real newsroom
    "en": ("Norvale Wire", "Halbrook Press", "NVW", "Tessmoor News", "Orrin Dispatch", "HBP"),
    "zh": ("岚川社", "澄屿新闻网", "柏汀日报", "栖岚晚报", "沐原通讯社"),
}
_CITIES = {
    "en": ("WASHINGTON", "LONDON", "NEW YORK", "BRUSSELS", "GENEVA", "LOS ANGELES", "SYDNEY"),
    "zh": ("北京", "上海", "广州", "武汉", "成都", "南京", "西安"),
}
_TEMPLATES = {
    "en": ("{city} ({outlet}) - ", "{city} ({outlet}) — ", "({outlet}) - ", "{city} — "),
    "zh": ("{outlet}{city}电 ", "【{outlet}{city}讯】", "据{outlet}报道，", "（{outlet}讯）"),
}
_LOCATION = r"[A-Z][A-Z.'’]+(?:[ /-][A-Z][A-Z.'’]+){0,4}"
_REGION_OR_DATE = r"(?:, ?[A-Z][A-Za-z.]+(?:[ /][A-Z\d][A-Za-z\d.]*){0,2}){0,2}"
_AGENCY = r"\([A-Z][A-Za-z.&' ]{1,30}\)"
_DASH = r"(?:--?|[–—―])"
_NOT_HEADLINE_TAG = r"(?!BREAKING|WATCH|UPDATE|VIDEO|EXCLUSIVE|ALERT|URGENT|JUST IN|SHOCK|WOW)"
_OUTLET_ZH = r"[\u4e00-\u9fff]{1,5}(?:社|网|报|新闻|客户端)"
_DATELINE = re.compile(
    rf"(?:(?<![\w'’]){_LOCATION}{_REGION_OR_DATE} ?{_AGENCY}|(?:^|(?<=  )|(?<=[.!?] )){_AGENCY})"
    rf" ?{_DASH} *"
    rf"|(?:^|(?<=  )){_NOT_HEADLINE_TAG}{_LOCATION}{_REGION_OR_DATE}(?: {_DASH} | ?[–—―] ?| ?-- ?)"
    rf"|(?:^|(?<=[】\s#]))(?:[【（(]?(?:{_OUTLET_ZH}|本报)(?:[\u4e00-\u9fff]{{2,4}})??"
    r"(?:\d{1,2}月\d{1,2}日)?(?:电|讯|消息)(?:[】）)：:，\s]+|(?=[（(]))(?:[（(]记者[^）)]{1,20}[）)])?"
    rf"|据{_OUTLET_ZH}(?:报道|消息)[，：:,])",
    re.MULTILINE,
)
_MAX_DATELINE_END = 500  # characters: a dateline follows the headline at the latest
_HEADLINE = re.compile(r"[^\n]{1,300}\n+(?=\S)|【[^】]{1,80}】(?=.)")


class AddDateline(SeededProbe):
    """Inserts a random dateline between the headline and the body, unless the text has one."""

    name = "add-dateline"

    @staticmethod
    def edit_text(text: str, rng: Random, options: Options) -> str:
        if _DATELINE.search(text, 0, _MAX_DATELINE_END):
            return text
        language = get_prompt_language(text)
        dateline = rng.choice(_TEMPLATES[language]).format(
            city=rng.choice(_CITIES[language]),
            outlet=rng.choice(_OUTLETS[language]),
        )
        body_start = headline.end() if (headline := _HEADLINE.match(text)) else 0
        return text[:body_start] + dateline + text[body_start:]


class RemoveDateline(SeededProbe):
    """Removes the first dateline near the start of the text."""

    name = "remove-dateline"

    @staticmethod
    def edit_text(text: str, rng: Random, options: Options) -> str:
        match = _DATELINE.search(text, 0, _MAX_DATELINE_END)
        return text[: match.start()] + text[match.end() :] if match else text
