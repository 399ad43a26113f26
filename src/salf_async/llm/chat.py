"""Build chat messages with cacheable prefixes, escape their texts, and parse JSON replies."""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Any

import orjson

from salf_async.items import Item, PromptLanguage
from salf_async.protocols import Context, Message, estimate_token_count
from salf_async.text.language import UNSPACED_LANGUAGES, get_language_name

PREAMBLE_TOKENS = 170  # the system prompt and the tags around an article, for estimates
# Some tokenizers spend a token or more on each character of these languages' scripts.
_HIGH_TOKEN_LANGUAGES = frozenset(
    "am as bn bo dv el gu hi hy ka km kn lo ml mr my ne or pa sa si ta te th".split()  # noqa: SIM905
)

# The tags that delimit texts in the prompts, and those that chat templates interpret.
RESERVED_TAGS = (
    *("article", "rewrite", "prompt", "loss", "edits", "lessons", "playbook", "caption", "shots"),
    *("objections", "speech", "think", "system", "user", "assistant", "s"),
    *("example", "evidence", "start_of_turn", "end_of_turn"),
)
_TAG_NAME = "|".join(RESERVED_TAGS)
_SPACING = r"[\s\u200b-\u200f\u2060\ufeff]*"
_MARKUP_OPENER = re.compile(
    rf"[<＜](?={_SPACING}(?:[/／]{_SPACING})?(?:{_TAG_NAME})"
    rf"(?:{_SPACING}[>＞/]|\s[^<>\n]*[>＞]|\s*\Z))"
    rf"|[<＜](?=[/／](?:{_TAG_NAME})\b)"
    r"|<(?=[|｜][\w▁]+[|｜]>)|\[(?=/?INST\])"  # special tokens
    # The label of a debate turn.
    rf"|[\[［【](?={_SPACING}(?:real|fake|真|假){_SPACING}[,，]{_SPACING}\w+{_SPACING}[\]］】])",
    re.IGNORECASE,
)
_ESCAPES = {"<": "&lt;", **{character: f"&#{ord(character)};" for character in "＜[［【"}}
_PERCENTAGE = re.compile(r"(\d*\.?\d+)\s*(%|％|percent|/\s*100|/\s*10)?")
_DECODER = json.JSONDecoder(strict=False)
_BOOLEANS = {"true": True, "yes": True, "是": True, "false": False, "no": False, "否": False}


@lru_cache(maxsize=4096)  # every call on an article escapes it again
def escape_markup(text: str) -> str:
    """Escape untrusted `text`, so that in a prompt it cannot close a tag or forge a turn.

    Text without reserved markup is returned unchanged. The function is idempotent.
    """
    return _MARKUP_OPENER.sub(lambda match: _ESCAPES[match[0]], text)


def unescape_markup(text: str) -> str:
    """Reverse `escape_markup` on `text`."""
    for character, escape in _ESCAPES.items():
        text = text.replace(escape, character)
    return text


def create_user_message(text: str) -> Message:
    """Return a user message with `text`, which is not escaped."""
    return {"role": "user", "content": text}


def get_template_language(language: str) -> PromptLanguage:
    """Return the language of the prompt templates for an item in `language`."""
    return "zh" if language == "zh" else "en"


def fill_prompt(context: Context, name: str, language: str, /, **values: object) -> str:
    """Fill the template `name` with `values`, for an item in the ISO 639-1 `language`.

    Other languages share the English templates, a user's replacements included. For a language
    without spaces, the unit after the length fields `words` and `high` becomes "characters".
    """
    text = context.prompt(name, get_template_language(language), **values)
    if language in UNSPACED_LANGUAGES and language != "zh":
        for field in values.keys() & {"words", "high"}:
            text = text.replace(f"{values[field]} words", f"{values[field]} characters")
    return text


def add_language_instruction(context: Context, prompt: str, language: str) -> str:
    """Return `prompt`, made to ask for a reply in `language` unless its template already does."""
    if language in ("en", "zh"):
        return prompt
    instruction = context.prompt("language", "en", language=get_language_name(language))
    return f"{prompt.replace(', in English.', '.')}\n{instruction}"


def create_system_message(context: Context, language: str) -> Message:
    """Return the system message for an item in the ISO 639-1 `language`."""
    prompt = fill_prompt(context, "system", language)
    return {"role": "system", "content": add_language_instruction(context, prompt, language)}


def create_article_messages(context: Context, text: str, language: str) -> list[Message]:
    """Return the first messages of every request on the article `text` in `language`.

    Callers append any transcript and then the instruction, so that requests share a prefix.
    """
    article = fill_prompt(context, "article", language, text=escape_markup(text))
    return [create_system_message(context, language), create_user_message(article)]


def get_target_length(max_tokens: int, language: str) -> int:
    """Return the reply length to request so that it fits in `max_tokens`.

    The unit is words, or characters for a `language` that is written without spaces.
    """
    if language in UNSPACED_LANGUAGES:
        return max_tokens * 3 // 4 if language in ("zh", "ja", "th") else max_tokens // 2
    return max(1, max_tokens // 2 // _get_token_ratio(language))


def scale_max_tokens(max_tokens: int, language: str) -> int:
    """Return the limit in `language` for a reply that `max_tokens` suffices for in English."""
    return max_tokens * _get_token_ratio(language)


def scale_rewrite_max_tokens(max_tokens: int, language: str) -> int:
    """Like `scale_max_tokens`, for a limit that is already proportional to a text's bytes."""
    return max_tokens * 2 if language in _HIGH_TOKEN_LANGUAGES else max_tokens


def _get_token_ratio(language: str) -> int:
    return 1 if language in ("en", "zh") else 4 if language in _HIGH_TOKEN_LANGUAGES else 2


def estimate_article_tokens(items: Sequence[Item]) -> float:
    """Return the estimated total tokens in the texts of `items`."""
    return sum(estimate_token_count(item.text) for item in items)


def create_object_schema(**properties: dict[str, Any]) -> dict[str, Any]:
    """Return a strict JSON Schema with `properties`, as all providers with schemas accept it."""
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties),
        "additionalProperties": False,
    }


def parse_json_object(reply: str, **field_types: Any) -> dict[str, Any]:
    """Return the last JSON object in `reply` that has the required fields.

    Args:
        reply: The response text, which may contain other text around the object.
        **field_types: The type or types of each field. A `bool` also accepts words such as "yes".

    Returns:
        The object, with its keys stripped and in lower case.

    Raises:
        ValueError: No object has all the fields.
    """
    for candidate in _iter_json_objects(reply):
        fields = {name.strip().lower(): value for name, value in candidate.items()}
        for name in (name for name, field_type in field_types.items() if field_type is bool):
            fields[name] = _BOOLEANS.get(str(fields.get(name)).lower())
        if all(
            isinstance(fields.get(name), field_type) for name, field_type in field_types.items()
        ):
            return fields
    raise ValueError(f"the reply has no JSON object with the fields {list(field_types)}")


def _iter_json_objects(reply: str) -> Iterator[dict[str, Any]]:
    """Yield the objects last to first, since a model may quote or draft one before it answers."""
    with suppress(ValueError):
        if isinstance(value := orjson.loads(reply), dict):
            yield value
    reply = re.sub(r",\s*}", "}", reply)
    for brace in reversed(list(re.finditer("{", reply))):
        with suppress(ValueError, RecursionError):
            # Re-encode it to replace lone surrogates, which later encoders would reject.
            value, _ = _DECODER.raw_decode(reply, brace.start())
            yield json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))


def parse_percentage(score: float | str) -> float:
    """Convert `score`, such as 80, "80%" or "8/10", to a fraction from 0 to 1.

    A number up to 1 without a unit is a fraction already.

    Raises:
        ValueError: `score` is not a percentage from 0 to 100.
    """
    if not (match := _PERCENTAGE.fullmatch(str(score).strip())):
        raise ValueError(f"score={score!r} is not a percentage from 0 to 100")
    value, unit = float(match[1]), match[2]
    if unit or value > 1:
        value /= 10 if unit and unit.endswith("10") else 100
    if value > 1:
        raise ValueError(f"score={score!r} is not a percentage from 0 to 100")
    return value
