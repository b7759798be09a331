"""A stand-in model that quotes the first passage, and invents a sentence about tickets."""

import re

from langchain_core.language_models import SimpleChatModel


class StandIn(SimpleChatModel):
    @property
    def _llm_type(self):
        return "stand-in"

    def _call(self, messages, *args, **kwargs):
        passages = re.findall(r"^- (.*)", messages[-1].text, re.MULTILINE)
        if not passages:
            return "I don't know."
        if "ticket" in passages[0]:
            return passages[0] + " Children under 12 swim for free."
        return passages[0]
