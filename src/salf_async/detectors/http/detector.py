"""`http`: a classifier behind a URL.

`http:FILE` reads its settings from that config file, so that one command can use two endpoints.
"""

from collections.abc import Sequence

from salf_async.detectors.http.request import ScoringClient
from salf_async.detectors.http.scoring import EndpointScorer
from salf_async.detectors.http.template import HttpOptions
from salf_async.errors import InputError
from salf_async.items import Item
from salf_async.protocols import Context, Scores
from salf_async.settings import load_settings


class HttpDetector:
    """Scores texts by POST requests to an endpoint.

    Args:
        context: The run context.
        options: The settings under `detectors.http`.
        file: A config file whose settings replace `options`.

    Raises:
        InputError: If `url` or `score_path` is not set, or a setting is invalid.
    """

    Options = HttpOptions

    def __init__(self, context: Context, options: HttpOptions, file: str = "") -> None:
        if file:
            options = load_settings(file).get_options("detectors.http", HttpOptions)
        if options.url is None or options.score_path is None:
            raise InputError(
                "The detector 'http' needs `url`, and `score_path`, the path of the probability "
                "of fake in a response. Set both under [detectors.http] in "
                f"{file or 'a file given to --config'}."
            )
        # A copy with another threshold shares the scorer, including its rate limit and state.
        client = ScoringClient(context, options, options.url, options.score_path)
        self._scorer = EndpointScorer(context, options, client)
        if not options.version:
            context.mark_unfingerprinted(f"the model at {client.name}")
        self.threshold = options.threshold
        self.fingerprint = self._scorer.fingerprint

    def requests(self, text_count: int) -> int:
        return self._scorer.count_requests(text_count)

    async def verify_unchanged(self) -> None:
        await self._scorer.verify_unchanged()

    async def score(self, items: Sequence[Item]) -> Scores:
        return await self._scorer.score(items)
