"""Recognised names of columns, splits and labels, and their lookup in headers and paths."""

import re
from collections.abc import Iterable, Sequence
from pathlib import PurePath
from typing import TypeVar

from salf_async.items import Label, Split

T = TypeVar("T")


def _split_aliases(text: str) -> tuple[str, ...]:
    return tuple(text.split())


# Column names in the form of `normalize_name`, in order of precedence.
TITLE_COLUMNS = _split_aliases("title headline newstitle articletitle 标题")
BODY_COLUMNS = _split_aliases(
    "text content body article fulltext bodytext maintext articletext articlebody articlecontent"
    " newstext newscontent statement claim tweet tweettext post posttext news message sentence"
    " description 正文 内容 文本"
)
VERDICT_COLUMNS = _split_aliases("verdict veracity rating")
LABEL_COLUMNS = (
    *_split_aliases("label labels labeltext labelname goldlabel groundtruth 标签"),
    *_split_aliases("isfake isfakenews fake isrumor isrumour 是否谣言"),
    *_split_aliases("isreal istrue real"),
    *_split_aliases("class annotation target"),
    *VERDICT_COLUMNS,
)
ID_COLUMNS = _split_aliases("id sourceid newsid articleid itemid postid videoid tweetid uuid 编号")
SPLIT_COLUMNS = _split_aliases("split partition")
DOMAIN_COLUMNS = _split_aliases("domain category topic subject 领域 类别")

SPLIT_WORDS = (
    dict.fromkeys(_split_aliases("train training trainset 训练 训练集"), Split.TRAIN)
    | dict.fromkeys(
        _split_aliases("valid val validation dev devel devset valset validset 验证 验证集 开发集"),
        Split.VALID,
    )
    | dict.fromkeys(_split_aliases("test testing testset 测试 测试集"), Split.TEST)
)
# In a file name these may be a topic, as in `economic_development.csv`; see `infer_splits`.
_CONTEXTUAL_SPLITS = dict.fromkeys(_split_aliases("development develop validate"), Split.VALID)
_HELD_OUT_WORDS = _split_aliases("eval evaluation holdout heldout")
SPLIT_VALUES = SPLIT_WORDS | _CONTEXTUAL_SPLITS  # for a cell, a sheet's name or a JSON key
LABEL_WORDS = dict.fromkeys(
    _split_aliases(
        "fake fakenews false rumor rumour rumors rumours unreliable misinformation disinformation"
        " hoax 假 虚假 谣言 假新闻 假消息"
    ),
    Label.FAKE,
) | dict.fromkeys(
    _split_aliases(
        "real realnews true truenews nonrumor nonrumour nonrumors nonrumours notfake nonfake"
        " reliable legit legitimate genuine 真 真实 非谣言 真新闻"
    ),
    Label.REAL,
)

_FORMAT_SUFFIXES = re.compile(r"(?<=[^/])\.\w+(?i:\.gz)?$")
_SEPARATORS = re.compile(r"[\W_]+")
_NAME_WORD = re.compile(r"(?i:no[nt][-_ ]?)?(?:[A-Z]?[a-z]+|[A-Z]+(?![a-z]))|[\u3400-\u9fff]+")


def normalize_name(name: object) -> str:
    """Casefold `name` and remove spaces and punctuation, so `Source ID` equals `source_id`."""
    return _SEPARATORS.sub("", str(name)).casefold()


def get_text_column_names(requested: Iterable[str] | None) -> set[str]:
    """Return the normalised names in `requested`, or else the title and body aliases.

    These identify a header row. Positions are excluded, because any row may contain that number.
    """
    names = {normalize_name(name) for name in requested or () if not name.isdecimal()}
    return names or {*TITLE_COLUMNS, *BODY_COLUMNS}


def find_column(available: Sequence[str], requested: str) -> str | None:
    """Return the column in `available` that `requested` gives by name or 1-based position."""
    matches = (name for name in available if normalize_name(name) == normalize_name(requested))
    column = requested if requested in available else next(matches, None)
    if column is None and requested.isdecimal() and 0 < int(requested) <= len(available):
        return available[int(requested) - 1]
    return column


def find_columns_by_alias(available: Sequence[str], aliases: Sequence[str]) -> list[str]:
    """Return the columns in `available` that match `aliases`, in the order of `aliases`."""
    columns = {normalize_name(name): name for name in reversed(available)}
    return [columns[alias] for alias in aliases if alias in columns]


def describe_column_choice(field_name: str, candidates: Sequence[str]) -> str:
    """Return the note that `field_name` is read from the first of several `candidates`."""
    return (
        f"The {field_name} is read from the column '{candidates[0]}', "
        f"not {format_values(candidates[1:])} (--{field_name}-column chooses)."
    )


def strip_suffixes(path: PurePath) -> str:
    """Return `path` in POSIX form without its format suffix and any `.gz`."""
    return _FORMAT_SUFFIXES.sub("", path.as_posix())


def split_name(name: str) -> list[str]:
    """Return the normalised words of a file name, keeping a negation with its word."""
    return [normalize_name(word) for word in _NAME_WORD.findall(name)]


def infer_from_path(path: PurePath, values_by_word: dict[str, T]) -> T | None:
    """Return the value of the last component of `path` whose words give exactly one, or None."""
    for component in reversed(strip_suffixes(path).split("/")):
        values = {values_by_word[word] for word in split_name(component) if word in values_by_word}
        if len(values) == 1:
            return values.pop()
    return None


def infer_splits(files: Sequence[PurePath]) -> list[Split | None]:
    """Return the split that the path of each of a dataset's `files` gives, or None.

    A word such as `development` or `eval` counts only if another file names a split, or if it is
    the whole name of the only file. `eval` is the test split unless another file is.
    """
    splits = [infer_from_path(file, SPLIT_WORDS) for file in files]
    held_out_split = Split.VALID if Split.TEST in splits else Split.TEST
    splits_by_word = _CONTEXTUAL_SPLITS | dict.fromkeys(_HELD_OUT_WORDS, held_out_split)
    if any(splits) or (
        len(files) == 1 and normalize_name(strip_suffixes(files[0])) in _CONTEXTUAL_SPLITS
    ):
        return [
            split or infer_from_path(file, splits_by_word)
            for split, file in zip(splits, files, strict=True)
        ]
    return splits


def format_values(values: Iterable[object], max_count: int = 8) -> str:
    """Quote up to `max_count` of `values` for a message, truncating each to 40 characters."""
    quoted = [repr(str(value)[:40]) for value in values]
    remainder = f" and {len(quoted) - max_count:,} more" if len(quoted) > max_count else ""
    return ", ".join(quoted[:max_count]) + remainder
