"""Words that carry no content: stop words, negations, greetings and thanks."""

import re
from functools import cache

from agent_evals.language.detection import ENGLISH, NAMES
from agent_evals.language.normalize import plain_punctuation

# No other language is written in these scripts, so their words hold in any text.
UNSPACED_NEGATIONS = "不 没 沒 未 无法 無法 なかった ません ない ไม่ ບໍ່ មិន".split()
_UNSPACED_FILLERS = """的 了 是 在 和 与 與 及 或
    也 都 就 而 为 為 于 於 被 把 对 對 从 從 这 這 那 之 其 有
    中 个 個 一个 什么 什麼 哪 哪里 哪裡 哪个 哪些 谁 誰
    怎么 怎麼 如何 为什么 多少 吗 嗎 呢 吧 时候
    และ หรือ ของ ที่ ใน เป็น คือ มี ได้ ให้ ว่า จะ กับ การ ความ
    นี้ นั้น ก็ ครับ ค่ะ คะ อะไร ไหม
    ແລະ ຫຼື ຂອງ ທີ່ ໃນ ເປັນ ແມ່ນ ມີ ໄດ້ ໃຫ້ ວ່າ ຈະ ກັບ ການ
    និង ឬ របស់ ដែល ក្នុង នៅ ជា គឺ មាន បាន ហើយ នេះ នោះ ការ
    သည် ကို မှ တွင် ၌ ၏ နှင့် များ ပါ ပါသည် သော က မှာ""".split()

_NEGATIONS = {
    "en": "no not never none nobody nothing neither nor without cannot",
    "ar": "لا لم لن ليس ليست بدون ولا ولم ولن وليس فلا فلم فلن",
    "da": "ikke ingen intet aldrig uden",
    "de": "nicht kein keine keinen keinem keiner keines nie niemals nichts niemand ohne weder",
    "es": "no nunca jamás nada nadie ningún ninguno ninguna ni sin tampoco",
    "fr": "ne n pas jamais rien aucun aucune ni sans non",
    "hi": "नहीं न मत बिना",
    "it": "non mai niente nulla nessuno nessuna nessun né senza",
    "ko": """안 못 않다 않는 않습니다 않았습니다 않았다 않아요
        없다 없는 없습니다 없어요 아니다 아닙니다""",
    "nl": "niet geen nooit niets niemand zonder noch",
    "no": "ikke ingen intet aldri uten",
    "pt": "não nunca jamais nada ninguém nenhum nenhuma nem sem",
    "ru": "не нет ни никогда ничего никто без нельзя",
    "sv": "inte ingen inget inga aldrig ej",
    "tr": "değil değildir yok yoktur hiç asla",
}
# Passages and answers mix languages, and a short text can be taken for the wrong one.
_NEGATIONS_IN_ANY_TEXT = f"""{_NEGATIONS["en"]} nicht kein keine keinen niet geen ikke inte
    não nunca jamás jamais не нет नहीं"""
_FILLERS = {
    "en": """a about also am an and any are as at be been being but by can could did do does for
        from had has have he her here him his how however if in into is it its just may might of
        on or she should so some such than that the their them then there these they this those to
        too very was were what when where which while who whom whose why will with would
        s t st nd rd th""",
    "ar": "في من على إلى عن مع و أو أن إن هو هي هذا هذه ذلك التي الذي كان كانت قد ما متى هل كيف",
    "hi": """का की के को में से पर ने और या है हैं था थे थी हो होता होती होते यह वह ये वे इस उस एक
        भी ही तो कि जो लिए तक क्या कब कहाँ कौन कैसे""",
}
_WITHOUT_SPACES = ("zh", "ja", "th", "lo", "km")
_NEGATE_INSIDE_WORDS = ("ko", "tr")  # as Burmese does, so a list of words finds only some


def is_known(language: str) -> bool:
    """Return whether the word lists find all the negations of this language."""
    is_listed = language in _NEGATIONS or language in _WITHOUT_SPACES
    return is_listed and language not in _NEGATE_INSIDE_WORDS


@cache
def negations(language: str) -> frozenset[str]:
    shared = set(_NEGATIONS_IN_ANY_TEXT.split()) - fillers(language)  # Portuguese "no" is "in the"
    return frozenset([*_NEGATIONS.get(language, "").split(), *shared, *UNSPACED_NEGATIONS])


@cache
def fillers(language: str) -> frozenset[str]:
    """Return the language's stop words."""
    if language in _FILLERS or language not in _NEGATIONS:
        own = _FILLERS.get(language, _FILLERS[ENGLISH]).split()
    else:
        from bm25s import stopwords

        own = getattr(stopwords, f"STOPWORDS_{NAMES[language].upper()}", [])
    return frozenset(word.casefold() for word in (*own, *_UNSPACED_FILLERS))


_COURTESY = re.compile(
    r"(hi|hello|hey|sure|ok(ay)?|of course|certainly|great|good (morning|question)|great question"
    r"|(i'm |i am )?(sorry|afraid)|i apologi[sz]e|unfortunately|you're welcome|(good)?bye"
    r"|thanks?( you)?( so much| very much| for [a-z ]{1,30})?|(i )?hope (this|that) helps"
    r"|(i'm |i am )?(happy|glad) to help|have a (good|great|nice) day"
    r"|(please )?(let me know|feel free to (ask|reach out))[a-z' ]*|你好"
    r"|您好|谢谢|抱歉|对不起|不客气|)",
    re.IGNORECASE,
)
_FAREWELL = re.compile(
    r"((great|perfect|no) )?((thanks|thank you)( so much| very much| a lot)? |(good)?bye "
    r"|have a (good|great|nice) day |谢谢 |再见 )+",
    re.IGNORECASE,
)


def is_courtesy(text: str) -> bool:
    """Return whether a text is only a greeting, thanks or an apology."""
    parts = re.split(r"[,.!，。！]", plain_punctuation(text))
    return all(_COURTESY.fullmatch(part.strip()) for part in parts)


def is_farewell(text: str) -> bool:
    """Return whether a text is only thanks or a goodbye. "OK" is not: it may be an approval."""
    return bool(_FAREWELL.fullmatch(" ".join(re.findall(r"[\w?？]+", text)) + " "))
