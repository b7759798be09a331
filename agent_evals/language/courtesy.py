"""Tell a greeting, thanks or an apology from a text that says something."""

import re

from agent_evals.language.folding import plain_marks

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
    parts = re.split(r"[,.!，。！]", plain_marks(text))
    return all(_COURTESY.fullmatch(part.strip()) for part in parts)


def is_farewell(text: str) -> bool:
    """Whether a text is only thanks or a goodbye. "OK" alone may approve something, so is none."""
    return bool(_FAREWELL.fullmatch(" ".join(re.findall(r"[\w?？]+", text)) + " "))
