"""Keyword rules that stand in for a model."""

import re

from langchain_core.language_models import SimpleChatModel


class StandIn(SimpleChatModel):
    @property
    def _llm_type(self):
        return "stand-in"

    def _call(self, messages, *args, **kwargs):
        if re.search("invoice|charge|refund", messages[-1].text):
            return "Billing."
        return "Shipping." if re.search("parcel|deliver", messages[-1].text) else "Other."
