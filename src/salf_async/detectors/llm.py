"""`llm`: a detector that gets its verdict from a single prompt."""

from collections.abc import Sequence

from salf_async.detectors.judge.base import LlmDetector
from salf_async.detectors.judge.options import LlmOptions
from salf_async.detectors.llm_judge import JudgeVerdict
from salf_async.items import Item
from salf_async.protocols import Context, Demand, Message
from salf_async.text.language import identify_item_language


class SinglePromptDetector(LlmDetector):
    """Scores each item with one LLM call.

    Args:
        context: The run context.
        options: The table `[detectors.llm]`. None reads it from the settings.
        model: The NAME in `llm:NAME`, which selects `[models.NAME]`. Empty for the judge's model.
    """

    Options = LlmOptions
    _progress_label = "Asking for verdicts"

    def __init__(
        self, context: Context, options: LlmOptions | None = None, model: str = ""
    ) -> None:
        options = options or context.settings.get_options("detectors.llm", LlmOptions)
        super().__init__(context, options, model and f"model:{model}")

    async def judge_item(self, item: Item) -> tuple[list[Message], JudgeVerdict]:
        language = identify_item_language(item)
        messages, evidence_ids = self._create_item_messages(item, language)
        task, step = self._build_judge_task("single", item, language), f"llm/{item.root_id}"
        return messages, await self._request_verdict(step, messages, evidence_ids, task, language)

    def _estimate_base_usage(self, items: Sequence[Item]) -> list[Demand]:
        count = len(items)
        input_tokens = self._estimate_prefix_tokens(items) + 110 * count
        return [Demand(self._role, count, input_tokens, 70 * count)]
