"""Replies of realistic length and format: `SimulatedProvider(RealisticResponder(items))`.

They are a meaningless, pure function of the request. They serve to measure cost and to test
parsers, never accuracy.
"""

import random
import re

import orjson
import xxhash

from tests.helpers.provider import classify_task, create_default_reply, extract_tag, get_prompt

_SENTENCES = {
    False: [
        "The article names no source that a reader could check.",
        "Its timeline is specific, and nothing in it contradicts the rest.",
        "The other side leans on tone, which proves little either way.",
        "The central claim rests on one unnamed person.",
        "Several details could be verified, and an invented story would avoid them.",
        "The wording urges the reader on instead of reporting what happened.",
    ],
    True: [
        "文章没有给出可以核实的信源。",
        "时间和地点都很具体，前后也没有矛盾。",
        "对方只凭语气下结论，不足为据。",
        "核心说法只来自一位不具名的人士。",
        "多处细节可以查证，编造者通常会避开。",
        "措辞重在煽动转发，而不是陈述事实。",
    ],
}
_WRAPPERS = {
    False: ["Here is the rewritten article:\n\n{}", "```\n{}\n```", "<article>\n{}\n</article>"],
    True: ["改写后：{}", "```\n{}\n```", "<article>\n{}\n</article>"],
}
_LENGTH_LIMIT = re.compile(r"[Aa]t most (\d+) words|不超过(\d+)字")
_PREFIX_LENGTH = 16  # the characters that a rewrite keeps, by which the judge identifies the item


def _create_rng(text):
    return random.Random(xxhash.xxh3_64_intdigest(text.encode()))


class RealisticResponder:
    """A judge with about 75% accuracy on `items`, and chance accuracy on other articles.

    Its score for an item is stable, with some noise from the wording and less from the debate.
    """

    def __init__(self, items=()):
        self.labels = {item.text[:_PREFIX_LENGTH]: item.label for item in items}

    def __call__(self, body):
        prompt, task = get_prompt(body), classify_task(body)
        rng, is_chinese = _create_rng(prompt), not prompt[:20].isascii()
        if task == "verdict":
            return self._format_json(
                self._create_verdict(extract_tag(prompt, "article"), rng, is_chinese), body, rng
            )
        if task == "check":
            fields = orjson.loads(create_default_reply(body)) | {
                "reason": _generate_prose(rng, is_chinese, 24)
            }
            return self._format_json(fields, body, rng)
        if task in ("rewrite", "again"):
            return _rewrite_article(
                extract_tag(prompt, "article"), rng, is_chinese, is_first_attempt=task == "rewrite"
            )
        limits = _LENGTH_LIMIT.findall(prompt[-400:])
        if not limits or "response_format" in body:
            return None
        return _generate_prose(rng, is_chinese, int("".join(limits[-1])) * rng.uniform(0.75, 1.05))

    def _create_verdict(self, article, rng, is_chinese):
        label = self.labels.get(article[:_PREFIX_LENGTH])
        logit = 0 if label is None else 0.75 if label else -0.75
        logit += _create_rng(article[:_PREFIX_LENGTH]).gauss(0, 1) + _create_rng(
            f" {article}"
        ).gauss(0, 0.45)
        logit += rng.gauss(0, 0.25)
        label_words = ("假新闻", "真实") if is_chinese and rng.random() < 0.03 else ("fake", "real")
        return {
            "reason": _generate_prose(rng, is_chinese, 50 if is_chinese else 32),
            "verdict": label_words[logit < 0],
            "confidence": min(95, 55 + 5 * int(abs(logit) * 5)),
        }

    @staticmethod
    def _format_json(fields, body, rng):
        format_type = body.get("response_format", {}).get("type")
        if format_type == "json_schema" and "verdict" in fields:  # the schema allows two words only
            fields["verdict"] = {"假新闻": "fake", "真实": "real"}.get(
                fields["verdict"], fields["verdict"]
            )
        text = orjson.dumps(fields).decode()
        return f"```json\n{text}\n```" if not format_type and rng.random() < 0.3 else text


def _generate_prose(rng, is_chinese, length):
    """Return about `length` words, or Chinese characters."""
    sentences, current_length = [], 0
    while current_length < length - 4:
        sentences.append(rng.choice(_SENTENCES[is_chinese]))
        current_length += len(sentences[-1] if is_chinese else sentences[-1].split())
    return ("" if is_chinese else " ").join(sentences)


def _rewrite_article(article, rng, is_chinese, is_first_attempt):
    """Return `article` with other punctuation, sometimes shortened and sometimes in a wrapper."""
    separators = ("，", "，，；") if is_chinese else (", ", [", ", ", ", "; "])
    remainder = re.sub(
        separators[0],
        lambda _: rng.choice(separators[1]),
        article[_PREFIX_LENGTH:].rstrip("。！；….!;:"),
    )
    text = article[:_PREFIX_LENGTH] + remainder + rng.choice("。！；…" if is_chinese else ".!;:")
    if rng.random() < (0.2 if is_first_attempt else 0.08):
        text = text[: max(_PREFIX_LENGTH, len(text) * 4 // 5)]
    return rng.choice(_WRAPPERS[is_chinese]).format(text) if rng.random() < 0.1 else text
