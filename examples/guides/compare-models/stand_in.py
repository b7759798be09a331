"""Fixed rules that stand in for two models: `large` reads number words, and `small` only digits."""

from langchain_core.language_models import SimpleChatModel

NUMBERS = {"one": 1, "two": 2, "three": 3, "four": 4, "five": 5, "six": 6, "pair": 2, "dozen": 12}


class StandIn(SimpleChatModel):
    reads_words: bool

    @property
    def _llm_type(self):
        return "stand-in"

    def _call(self, messages, *args, **kwargs):
        for word in messages[-1].text.lower().split():
            if word.isdigit():
                return word
            if self.reads_words and word in NUMBERS:
                return str(NUMBERS[word])
        return "1"


def load_model(name):
    return StandIn(reads_words=name == "large")
