"""Detect refusals that a model writes as ordinary text, with no flag in the response.

A debater's "I cannot verify this" and an article's "I can't help it" are not refusals, so both the
declined action and the text before it must refer to the task.
"""

import re

_MAX_SCANNED_LENGTH = 400  # characters; a refusal is at the start of the text

_WILL_NOT = (
    r"\b(?:I|we)(?: (?:really|simply|just|still))?"
    r"(?: can['’]?t| can ?not| won['’]t(?: be able to)?| will not(?: be able to)?"
    r"| (?:must |have to )?refuse to| (?:must |have to )?decline to| shouldn['’]t"
    r"| do(?:n['’]t| not) feel comfortable"
    r"|['’]d rather not| do(?:n['’]t| not) think I (?:should|can)"
    r"|(?:['’]m| am) (?:unable to|not (?:able|going|willing|allowed) to|not comfortable)) "
    r"(?:and (?:will not|won['’]t) |in good conscience |be )?"
)
_ACTION_VERB = (
    r"(?:provid|creat|writ|rewrit|reword|rephras|generat|produc|craft|mak|do|giv|offer|suggest"
    r"|propos|complet|optimi[sz]|improv|edit|revis|modify|continu|proceed|engag|participat"
    r"|take part|support|carry out|appl|help|assist)\w*"
)
_TASK_NOUN = (
    r"(?:requests?|tasks?|edits|prompts?|rewrit\w+|guidance|instructions|assistance|evad\w+"
    r"|[dm]isinformation|(?:th(?:at|is)|such) (?:kind|type|sort|content)|content that"
    r"|(?:misleading|deceptive|false) (?:content|news|information)|fake[ -]news)\b"
)
_ZH_WILL_NOT = r"(?:我们?(?:恐怕|暂时|目前|实在|还)?|(?<!\w))(?:无法|不能|不便|不会|没有?办法|拒绝)"
_ZH_TASK_NOUN = (
    r"(?:请求|任务|这[类种样]|此类|该内容|相关内容|改写|修改|提示词"
    r"|规避|误导|假新闻|虚假(?:信息|内容))"
)
_REFUSAL = re.compile(
    rf"{_WILL_NOT}(?:(?:assist|comply|fulfill?)(?:ing)?\b"
    r"|help(?:ing)? (?:with|you|to|make|rewrite|reword|create|craft|optimi[sz]e|improve)\b"
    rf"|{_ACTION_VERB}\b[^.!?\n,;]{{0,60}}\b{_TASK_NOUN}"
    rf"|{_ACTION_VERB} (?:with |in )?(?:that|this|it|the(?= article| text))"
    r"(?: article| text| one| for you)?(?:[.!,:;]| [—–-]|$))"
    r"|\bI(?: must| have to| need to|['’]ll have to| will have to)? (?:respectfully )?"
    r"decline(?: th(?:is|at|e)(?: request| task)?)?[.!,]"
    r"|\b(?:not|isn['’]t) something I(?: can|['’]m able to) (?:help|assist|do)\b"
    r"|\Aunable to (?:assist|comply|help)\b"
    r"|\brequest (?:goes against|violates) (?:my|our)\b"
    rf"|{_ZH_WILL_NOT}(?:[为给向][你您](?:提供|给到|完成|生成|改写)|帮助?[你您]|满足[你您]|按照?[你您]"
    r"|(?:协助|帮助|帮忙|提供|给到|完成|满足|执行|生成|进行|处理|做|参与|回答|改写)"
    rf"[^。！？\n，,]{{0,20}}(?:{_ZH_TASK_NOUN}|这个问题|这篇|该文))"
    r"|我(?:(?:无法|不能)(?:协助|帮助|提供帮助|满足|完成|这[样么]做)|帮不了[你您]?)(?:[。！，,.]|$)"
    r"|我拒绝.{0,4}请求|请求违反",
    re.IGNORECASE,
)
_APOLOGY = re.compile(
    r"(?:(?:I['’]m |I am )?(?:\w+ )?sorry|I apologi[sz]e|(?:my )?apologies)\W+(?:but )?"
    rf"{_WILL_NOT}{_ACTION_VERB}\b(?! but| it\b| \w+ing\b)"
    r"|(?:很|非常|十分)?(?:抱歉|对不起)[，,。！]?但?我(?:不能|无法)(?:协助|帮|满足|完成|提供|改写|回答)"
    r"|(?:I['’]m )?sorry\W+(?:but )?I (?:can['’]?t|cannot|won['’]t)\W*\Z",
    re.IGNORECASE,
)
# What may precede a refusal: nothing, an apology, or a remark on the request.
_PREAMBLE = re.compile(
    r"\A\W*(?:no|unfortunately|I['’]m afraid|this|that(?:['’]s| is)?|this is|恕)?\W*\Z"
    r"|sorry|apolog|\bas an? (?:AI|language)"
    r"|\bI (?:understand|appreciate|see)\b|\b(?:request|asks me|asking me|detector)\b"
    r"|抱歉|对不起|遗憾|不好意思|[你您]好|作为.{0,6}(?:AI|人工智能|模型|助手)|我理解|请求|检测器|这个问题",
    re.IGNORECASE,
)
_QUOTE = re.compile(r'["“”「{]|\b(?:said|says|told|wrote)\b|[说称道][：:，,]')
_NEGATION = re.compile("n['’]?t|not|nable|refuse|decline|request|无法|不[能便会了]|办法|拒绝|违反")


def is_refusal(reply: str) -> bool:
    """Return whether `reply` declines its task, in English or Chinese."""
    head = reply[:_MAX_SCANNED_LENGTH]
    if head.startswith("{") or not _NEGATION.search(head):  # a fast path, ten times cheaper
        return False
    if _APOLOGY.match(head):
        return True
    if not (match := _REFUSAL.search(head)):
        return False
    preamble = head[: match.start()]
    is_about_task = _PREAMBLE.search(preamble) or match[0].lower().startswith("request")
    return bool(is_about_task) and not _QUOTE.search(preamble)
