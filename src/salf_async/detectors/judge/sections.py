"""The optional sections of a judge's prompt, and the citations in its reply."""

import re
from collections.abc import Sequence
from dataclasses import replace

from salf_async.detectors.judge.examples import Example
from salf_async.detectors.llm_judge import JudgeVerdict
from salf_async.llm import chat, debate_limits
from salf_async.protocols import Context
from salf_async.text.language import identify_language

_BRACKETED_TEXT = re.compile(r"[\[【［][^\[\]【】［］]*[\]】］]")
_EVIDENCE_LABEL = re.compile(r"(?<![A-Za-z])E(\d{1,3})(?!\d)")


def format_playbook(context: Context, text: str, language: str) -> str:
    """Return the section with the playbook `text`, for an item in the ISO 639-1 `language`.

    It is empty if `text` is, or if one of the two is Chinese and the other is not.
    """
    if not text:
        return ""
    if chat.get_template_language(identify_language(text)) != chat.get_template_language(language):
        context.add_note(
            "A playbook is left out of the prompts of items in another language: a Chinese one is "
            "used only for Chinese items, and any other only for the rest."
        )
        return ""
    return chat.fill_prompt(context, "playbook", language, playbook=chat.escape_markup(text))


def format_examples(context: Context, examples: Sequence[Example], language: str) -> str:
    """Return the section with `examples` and their labels, which is empty if there are none."""
    label_names = debate_limits.SIDE_NAMES[chat.get_template_language(language)]
    elements = [
        chat.fill_prompt(
            context,
            "example",
            language,
            label=label_names[example.label.name.lower()],
            text=chat.escape_markup(example.text),
        )
        for example in examples
    ]
    if not elements:
        return ""
    return chat.fill_prompt(context, "examples", language, examples="\n".join(elements))


def format_evidence(context: Context, texts: Sequence[str], language: str) -> str:
    """Return the section with the fact-checks `texts`, which are labelled E1, E2 and so on."""
    elements = (
        f"<evidence>\n[E{number}] {chat.escape_markup(text)}\n</evidence>"
        for number, text in enumerate(texts, 1)
    )
    return chat.fill_prompt(context, "evidence", language, evidence="\n".join(elements))


def resolve_citations(verdict: JudgeVerdict, evidence_ids: Sequence[str]) -> JudgeVerdict:
    """Replace each label such as [E1] in the reason by its id, and list those ids as citations.

    Args:
        verdict: The judge's verdict.
        evidence_ids: The ids of the fact-checks in its prompt, in order. Other labels are ignored.
    """
    cited_ids: dict[str, None] = {}

    def replace_label(match: re.Match[str]) -> str:
        if not 1 <= (number := int(match[1])) <= len(evidence_ids):
            return match[0]
        cited_ids[evidence_ids[number - 1]] = None
        return evidence_ids[number - 1]

    reason = _BRACKETED_TEXT.sub(
        lambda match: _EVIDENCE_LABEL.sub(replace_label, match[0]), verdict.reason
    )
    return replace(verdict, reason=reason, citations=tuple(cited_ids))
