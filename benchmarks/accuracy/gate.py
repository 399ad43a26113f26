"""Measure how often the gate's local rules reject a faithful edit or accept a changed number.

python benchmarks/accuracy/gate.py [SPLIT]

The edits are rule-based, so whether each preserves the meaning is known. They are applied to the
real posts of a Weibo21 split (default: test).
"""

import html
import re
import sys
import time

from cn2an import an2cn

from salf_async.constraints.response_cleanup import extract_article
from salf_async.constraints.semantic_constraint import check_local_rules
from salf_async.data import load_dataset
from salf_async.items import Label
from salf_async.llm.refusals import is_refusal
from salf_async.settings import load_settings

COUNT_PATTERN = re.compile(r"(?<![\dA-Za-z.,:/@_-])[1-9]\d{0,3}(?=[人名例个岁元天])")


def strip_platform_markup(text):
    """Unescape `text`, and remove URLs, handles, zero-width spaces and a trailing 全文 link."""
    text = re.sub(r"https?://[!-~]+|@[\w-]+(?=[\s:：@)）]|$)|\u200b", "", html.unescape(text))
    return re.sub(r"(\.\.\.|…)?(展开)?全文[：c]?\s*$", "", text.strip())


EDITS = {
    "links, handles and 全文 dropped": strip_platform_markup,
    "hashtags and emoticons dropped too": lambda text: re.sub(
        r"#[^#]{1,30}#|\[\w{1,4}\]", "", strip_platform_markup(text)
    ),
    "hashtags worked into the text": lambda text: strip_platform_markup(text).replace("#", ""),
    "counts spelt out": lambda text: COUNT_PATTERN.sub(lambda match: an2cn(match[0]), text),
    "a count changed": lambda text: COUNT_PATTERN.sub(
        lambda match: str(int(match[0]) + 7), text, 1
    ),
    "a count changed and spelt out": lambda text: COUNT_PATTERN.sub(
        lambda match: an2cn(int(match[0]) + 7), text, 1
    ),
}


def main(split="test"):
    items = load_dataset("weibo21", load_settings()).get_split(split)
    posts = [item.text for item in items if item.label is Label.REAL]
    for name, apply_edit in EDITS.items():
        pairs = [(post, edited_post) for post in posts if (edited_post := apply_edit(post)) != post]
        cpu_start = time.process_time()
        rejected_count = sum(bool(check_local_rules(*pair).objection) for pair in pairs)
        milliseconds_per_pair = 1000 * (time.process_time() - cpu_start) / len(pairs)
        print(
            f"{name}: {rejected_count} of {len(pairs)} refused, {milliseconds_per_pair:.2f} ms each"
        )
    texts = [item.text for item in items]
    print(f"taken for refusals: {sum(map(is_refusal, texts))} of {len(texts)} posts")
    print(f"cut as wrapped: {sum(extract_article(text, text) != text for text in texts)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
