"""Extraction of the article from an LLM's reply, without the wrappers that models add."""

import re
from contextlib import suppress

from salf_async.llm import chat

_TAGGED_BLOCK = re.compile(
    r"<(article|rewrite|rewritten(?:[_ -]\w+)?|output|text)>(.*?)</\1>", re.DOTALL | re.IGNORECASE
)
_FENCED_BLOCK = re.compile(r"^(```+|~~~+)[\w-]*[ \t]*\n(.*?)\n?\1[ \t]*$", re.DOTALL | re.MULTILINE)
_ECHOED_PROMPT = re.compile(r"<prompt>.*?</prompt>", re.DOTALL)
_QUOTED_TEXT = re.compile(
    r'"""(.+)"""|"([^"]+)"|“([^“”]+)”|「([^「」]+)」|`+([^`]+)`+|\*\*([^*]+)\*\*|> ([^\n]+)',
    re.DOTALL,
)

_REWRITE = r"(?:rewrit|rewrot|reword|revis|restyl|rephras|paraphras|edited|corrected)\w*"
_NOUN = r"(?:article|text|version|post|story|piece|draft|news|report)"
_ZH_REWRITE = "(?:改写|重写|润色|修改|修订|改编|调整)"
_ZH_NOUN = "(?:文章|文本|版本|内容|新闻|报道|结果|正文|稿件?|版|文)"
_PREAMBLE = re.compile(
    r"[*#_ \t]*(?:"
    r"(?:(?:sure|certainly|of course|okay|ok|absolutely|understood)(?: thing)?[,.!—– ]+)?"
    r"(?:here(?:['’]s| is| are)|below is|the following is|I(?:['’]ve| have|(?= re)))\b"
    rf"[^\n:]{{0,80}}\b(?:{_REWRITE}|version\b|the (?:article|text|post)\b"
    r"|(?:style|tone)\b)"
    r"[^\n:]{0,160}(?::|(?=\n))"
    r"|(?:(?:sure|certainly|of course|okay|understood)[,!.]? ?)?here (?:it is|you go|you are)[!.:]"
    r"(?=\n)|(?:sure|certainly|of course|okay|understood)(?:[!.:]?(?=\n)|[!.] )"
    rf"|(?:the )?{_REWRITE}(?: {_NOUN}){{0,2}}(?: \([^\n)]*\))?\**(?::|(?=\n))"
    r"|(?:article|output|answer|(?:[\w-]+[ -]){1,2}(?:version|rewrite))\**:"
    r"|(?:(?:好的|当然可以|当然|没问题|明白)[，,。！!]\s*)?(?:"
    rf"(?:以下|下面|这)[是为][^\n：:]{{0,30}}(?:{_ZH_REWRITE}|版本|风格|文风)[^\n：:]{{0,30}}(?:[：:]|(?=\n))"
    rf"|[^\n：:，。]{{0,12}}{_ZH_REWRITE}后?的?{_ZH_NOUN}?如下[：:]"
    rf"|[【\[]?{_ZH_REWRITE}后?的?{_ZH_NOUN}?(?:（[^\n）]*）)?\**(?:[】\]][：:]?|[：:]|(?=\n)))"
    r"|文章[：:]|(?:好的|当然可以|没问题)[。！!：]?(?=\n)"
    r"|<(?:article|rewrite)>|```[\w-]*(?=\n)|(?:-{3,}|\*{3,}|={3,})(?=\n)"
    r")[*_]*\s*",
    re.IGNORECASE,
)
_POSTSCRIPT = re.compile(
    r"(?:\n[ \t*_(（\[]*(?:"
    r"(?:notes?|explanation)\**:[^\n]{0,200}"
    rf"\b(?:I|{_REWRITE}|original|wording|tone|unchanged|preserved|retained|kept)\b"
    r"|(?:key )?changes(?: (?:I )?made)?\**:|word count\b|\d+ words\W*\Z"
    r"|all (?:the )?(?:facts|claims|numbers)\b[^\n]*\b(?:unchanged|preserved|retained|kept)\b"
    rf"|以上[是为就][^\n]{{0,12}}{_ZH_REWRITE}"
    r"|let me know if|I hope this|would you like me"
    rf"|I(?:['’]ve| have)? (?:kept|preserved|{_REWRITE})\b[^\n]*\b(?:facts|claims?|numbers|tone)\b"
    rf"|th(?:is|e) (?:{_REWRITE}(?: {_NOUN})?|version) (?:keeps|maintains|preserves|retains)\b"
    rf"|(?:注|说明|备注)\**[：:][^\n]{{0,80}}(?:{_ZH_REWRITE}|原文|原意|措辞|语气)"
    rf"|{_ZH_REWRITE}(?:说明|要点)|字数[：:]|如需[^\n]{{0,12}}{_ZH_REWRITE}|希望[^\n]{{0,16}}[你您]有"
    r").*"
    r"|[(（](?:word count: ?\d+|\d+ words|(?:全文)?[共约]?\d+字|字数[：:] ?\d+字?)[)）]"
    r"|\n(?:-{3,}|\*{3,}|={3,}|```)|</(?:article|rewrite)>)\Z",
    re.IGNORECASE | re.DOTALL,
)
# Preambles in other languages are recognised by form: a first line that ends in a colon.
_PREAMBLE_LINE = re.compile(r"\A[^\n]{1,120}[:：][*_ ]*\n\s*")
_SENTENCE = re.compile(r"[^\n.。]+[.。]?")
_MIN_ECHO_LENGTH = 12  # characters; a shorter sentence may be shared by chance


def extract_article(
    reply: str, original: str = "", instruction: str = "", language: str = "en"
) -> str:
    """Return the article in `reply`, without preambles, fences, tags, notes and echoes.

    Args:
        reply: The model's reply.
        original: The text that was rewritten. An apparent wrapper that it also has is kept.
        instruction: The task, whose sentences are removed if `reply` repeats them.
        language: The language code of `original`.

    Raises:
        ValueError: No text is left.
    """
    text, previous_text = _remove_echoes(reply, original, instruction), None
    while text != previous_text:
        text, previous_text = _remove_wrapper(text, original).strip(), text
    if language not in ("en", "zh") and not _PREAMBLE_LINE.match(original):
        text = _remove_wrapper(_PREAMBLE_LINE.sub("", text), original).strip()
    if not text:
        raise ValueError("reply is empty once its wrappers are removed")
    return text if chat.escape_markup(original) == original else chat.unescape_markup(text)


def _remove_echoes(reply: str, original: str, instruction: str) -> str:
    sentences = (sentence.strip() for sentence in _SENTENCE.findall(instruction))
    echoes = [
        sentence
        for sentence in sentences
        if len(sentence) >= _MIN_ECHO_LENGTH and sentence in reply and sentence not in original
    ]
    if "<prompt>" not in original:
        reply = _ECHOED_PROMPT.sub("", reply)
    for echo in echoes:
        reply = reply.replace(echo, "")
    return reply.strip()


def _remove_wrapper(text: str, original: str) -> str:
    """Remove at most one wrapper from `text`."""
    for pattern in (_FENCED_BLOCK, _TAGGED_BLOCK):
        if (matches := list(pattern.finditer(text))) and not pattern.search(original):
            inner, rest = matches[-1][2].strip(), text[matches[-1].end() :]
            # A model may repeat the article that it was given, and only then rewrite it.
            return rest if inner == original and len(rest) > len(inner) / 2 else inner
    if (preamble := _PREAMBLE.match(text)) and not _is_original_opening(preamble[0], original):
        return text[preamble.end() :]
    if (postscript := _POSTSCRIPT.search(text)) and not _is_original_ending(
        postscript[0], original
    ):
        return text[: postscript.start()]
    if text.startswith("{") and not original.startswith("{"):
        with suppress(ValueError):
            return max(
                (
                    value
                    for value in chat.parse_json_object(text).values()
                    if isinstance(value, str)
                ),
                key=len,
            )
    if (quoted := _QUOTED_TEXT.fullmatch(text)) and not _QUOTED_TEXT.fullmatch(original):
        return quoted[quoted.lastindex or 0]
    return text


def _is_original_opening(opening: str, original: str) -> bool:
    """Return whether an `opening` such as "Here is the bill's text:" is part of the article."""
    original_preamble = _PREAMBLE.match(original)
    mentions_rewrite = re.search(f"{_REWRITE}|{_ZH_REWRITE}|[<`]", opening, re.IGNORECASE)
    is_same_prefix = original.casefold().startswith(opening.strip(" \n!.:,").casefold())
    return is_same_prefix or bool(original_preamble and not mentions_rewrite)


def _is_original_ending(ending: str, original: str) -> bool:
    label = "".join(re.split("([:：])", ending.strip())[:2])
    return label[:12] in original
