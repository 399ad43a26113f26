"""Read the directory layout of Silva et al. (2021): titles, labels, a graph and tweets."""

import math
from collections.abc import Callable
from email.utils import parsedate_to_datetime
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import orjson

from salf_async.data import limits
from salf_async.data.item_fields import set_item_field
from salf_async.data.reader import ItemReader, TableMetadata
from salf_async.data.tables import batch_records
from salf_async.errors import InputError, import_object
from salf_async.items import Cascade, Item

_MARKER_SUFFIX = "_graph_indicator.txt"
_SOURCE_ID = -1  # the tweet id of the node that is the news record itself
_USER_COUNT_KEYS = (
    "followers_count",
    "friends_count",
    "listed_count",
    "favourites_count",
    "statuses_count",
)


class _Tweet(NamedTuple):
    time: float = math.nan
    user: str | None = None
    attributes: tuple[float, ...] = (0.0,) * 12


_MISSING_TWEET = _Tweet()


def matches_layout(directory: Path) -> bool:
    """Return whether `directory` is a dataset in this layout, or a directory of them."""
    return bool(_find_path_prefixes(directory))


def read_directory(directory: Path, reader: ItemReader) -> list[Item]:
    """Return the items of each dataset in `directory`, with the dataset's name as their domain.

    Raises:
        InputError: A file is missing, malformed or inconsistent with another.
    """
    prefixes = _find_path_prefixes(directory)
    return [item for prefix in prefixes for item in _SilvaReader(prefix, reader).read_items()]


def _find_path_prefixes(directory: Path) -> list[Path]:
    pattern = f"[!.]*{_MARKER_SUFFIX}"
    markers = sorted(directory.glob(pattern)) or sorted(directory.glob(f"[!._]*/{pattern}"))
    return [marker.with_name(marker.name.removesuffix(_MARKER_SUFFIX)) for marker in markers]


class _SilvaReader:
    """Reads one dataset, whose files are named `{path_prefix}_{file_type}.txt`."""

    def __init__(self, path_prefix: Path, reader: ItemReader) -> None:
        self._path_prefix = path_prefix
        self._reader = reader

    def read_items(self) -> list[Item]:
        name = self._path_prefix.name
        texts, labels = self._read_lines("text"), self._read_lines("graph_labels")
        if any(line.strip() for line in texts[len(labels) :]) or len(texts) < len(labels):
            raise self._make_length_error("text", len(texts), "graph_labels", len(labels))
        rows = [
            {"id": f"{name}-{line}", "text": text, "label": label.partition(",")[0], "domain": name}
            for line, (text, label) in enumerate(zip(texts, labels, strict=False), 1)
        ]
        ids = (row["id"] for row in rows)
        cascades = dict(zip(ids, self._read_cascades(len(rows)), strict=True))
        metadata = TableMetadata(str(self._get_path("text")))
        items = self._reader.read_table(batch_records(rows, self._reader.skipped), metadata)
        for item in items:
            set_item_field(item, "cascade", cascades[item.id])
        return items

    def _get_path(self, file_type: str) -> Path:
        return Path(f"{self._path_prefix}_{file_type}.txt")

    def _make_error(self, file_type: str, line: int, cause: str) -> InputError:
        return InputError(
            f"{self._get_path(file_type)}, line {line}: {cause}. See docs/methods/domains.md."
        )

    def _make_length_error(
        self, file_type: str, line_count: int, other_type: str, other_count: int
    ) -> InputError:
        return InputError(
            f"{self._get_path(file_type)} has {line_count:,} lines but "
            f"{self._get_path(other_type).name} has {other_count:,}. They must match line by line."
        )

    def _read_lines(self, file_type: str) -> list[str]:
        path = self._get_path(file_type)
        if not path.is_file():
            raise InputError(
                f"{path} is missing. docs/methods/domains.md lists the files of this layout."
            )
        limits.check_size(path.stat().st_size, limits.MAX_BYTES, "bytes", path)
        with self._reader.create_table_file(path).open_text() as file:
            content = file.read()
        # A blank title still occupies a line. `splitlines` would also split inside a title.
        content = content.removesuffix("\n") if file_type == "text" else content.rstrip()
        return content.split("\n") if content else []

    def _read_integers(self, file_type: str, width: int) -> list[list[int]]:
        rows = []
        for number, line in enumerate(self._read_lines(file_type), 1):
            try:
                row = [int(cell) for cell in line.split(",")[:width]]
            except ValueError:
                row = []
            if len(row) < width:
                expected = "an integer" if width == 1 else "two integers separated by a comma"
                raise self._make_error(file_type, number, f"expected {expected}, got {line[:60]!r}")
            rows.append(row)
        return rows

    def _read_cascades(self, record_count: int) -> list[Cascade | None]:
        records = [record - 1 for (record,) in self._read_integers("graph_indicator", 1)]
        tweet_ids = [tweet_id for _, tweet_id in self._read_integers("node_labels", 2)]
        if len(records) != len(tweet_ids):
            raise self._make_length_error(
                "graph_indicator", len(records), "node_labels", len(tweet_ids)
            )
        nodes_by_record: list[list[int]] = [[] for _ in range(record_count)]
        for node, record in enumerate(records):
            if not 0 <= record < record_count:
                cause = f"there is no record {record + 1}; they run from 1 to {record_count}"
                raise self._make_error("graph_indicator", node + 1, cause)
            nodes_by_record[record].append(node)
        parents = self._read_parents(records, tweet_ids)

        directory = Path(f"{self._path_prefix}_tweets")
        tweets = [
            _MISSING_TWEET
            if tweet_id == _SOURCE_ID
            else _read_tweet(directory / f"{tweet_id}.json")
            for tweet_id in tweet_ids
        ]
        source_count = tweet_ids.count(_SOURCE_ID)
        if missing_count := sum(tweet is _MISSING_TWEET for tweet in tweets) - source_count:
            self._reader.add_note(
                f"Tweets missing from {directory} or unreadable: {missing_count:,}. "
                "They keep their place in the tree, with no time, user or attributes."
            )
        cascades: list[Cascade | None] = []
        for nodes in nodes_by_record:
            nodes.sort(key=lambda node: tweet_ids[node] != _SOURCE_ID)
            if nodes and tweet_ids[nodes[0]] != _SOURCE_ID:
                cause = "its record has no source node (-1)"
                raise self._make_error("node_labels", nodes[0] + 1, cause)
            if orphans := [node for node in nodes[1:] if node not in parents]:
                cause = f"no edge of {self._get_path('A').name} leads to this node"
                raise self._make_error("node_labels", orphans[0] + 1, cause)
            cascades.append(_build_cascade(nodes, parents, tweets) if nodes else None)
        return cascades

    def _read_parents(self, records: list[int], tweet_ids: list[int]) -> dict[int, int]:
        parents: dict[int, int] = {}
        for line, (start, end) in enumerate(self._read_integers("A", 2), 1):
            parent, child = start - 1, end - 1
            if not (0 <= parent < len(records) and 0 <= child < len(records)):
                raise self._make_error("A", line, f"nodes run from 1 to {len(records)}")
            if records[parent] != records[child]:
                raise self._make_error("A", line, "the edge joins two records")
            if tweet_ids[child] == _SOURCE_ID:
                cause = "the edge ends at a source node; write parent, child"
                raise self._make_error("A", line, cause)
            if parents.setdefault(child, parent) != parent:
                raise self._make_error("A", line, f"node {end} has a parent already")
        return parents


def _build_cascade(nodes: list[int], parents: dict[int, int], all_tweets: list[_Tweet]) -> Cascade:
    indexes = {node: index for index, node in enumerate(nodes)}
    tweets = [all_tweets[node] for node in nodes]
    start_time = min((tweet.time for tweet in tweets if tweet is not _MISSING_TWEET), default=0.0)
    return Cascade(
        parent=[-1, *(indexes[parents[node]] for node in nodes[1:])],
        seconds=[0.0, *(tweet.time - start_time for tweet in tweets[1:])],
        user=[tweet.user for tweet in tweets],
        attributes=[tweet.attributes for tweet in tweets],
    )


def _read_tweet(path: Path) -> _Tweet:
    """Parse a tweet of Twitter's API 1.1. Deleted tweets leave gaps in a crawl, so none fails."""
    try:
        tweet = orjson.loads(path.read_bytes())
        user, text = tweet["user"], tweet.get("full_text") or tweet["text"]
        tweet_time, signup_time = (
            parsedate_to_datetime(record["created_at"]).timestamp() for record in (tweet, user)
        )
        values = (
            user["verified"],
            tweet_time - signup_time,
            *(user[key] for key in _USER_COUNT_KEYS),
            *_score_sentiment(text),
            text.count("#"),
            text.count("@"),
        )
        return _Tweet(tweet_time, str(user["id"]), tuple(map(float, values)))
    except (OSError, ValueError, KeyError, TypeError, AttributeError):
        return _MISSING_TWEET


@lru_cache(maxsize=4096)  # retweets repeat their text
def _score_sentiment(text: str) -> tuple[float, float, float]:
    """Return VADER's polarity (-1, 0 or 1, at its standard threshold), `pos` and `neg`."""
    scores = _load_vader()(text)
    polarity = (scores["compound"] >= 0.05) - (scores["compound"] <= -0.05)
    return polarity, scores["pos"], scores["neg"]


@cache
def _load_vader() -> Callable[[str], Any]:
    analyzer_class = import_object("vaderSentiment.vaderSentiment:SentimentIntensityAnalyzer")
    score_polarity: Callable[[str], Any] = analyzer_class().polarity_scores
    return score_polarity
