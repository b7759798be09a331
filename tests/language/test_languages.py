"""The engines that need no key, on text that is not English."""

import pytest

from agent_evals import evaluate
from agent_evals.language.detection import language_of
from agent_evals.language.words import terms
from agent_evals.metrics import ContextRelevance, Faithfulness, Rubric

from judging import scored

LEXICAL = Faithfulness(engine="lexical")
POLISH = "Biblioteka jest otwarta codziennie od rana do wieczora."

# Each passage is about a library, and each answer about a cat.
UNRELATED = {
    "thai": (
        "ห้องสมุดเปิดให้บริการทุกวันตั้งแต่เช้าจนถึงเย็น สมาชิกสามารถยืมหนังสือได้ครั้งละห้าเล่ม "
        "และต้องนำมาคืนภายในสองสัปดาห์ หากคืนช้าจะต้องชำระค่าปรับตามระเบียบ",
        "แมวชอบกินปลาและนอนบนหลังคา",
    ),
    "lao": (
        "ຫ້ອງສະໝຸດເປີດໃຫ້ບໍລິການທຸກມື້ແຕ່ເຊົ້າຈົນຮອດແລງ ສະມາຊິກສາມາດຢືມປຶ້ມໄດ້ເທື່ອລະຫ້າຫົວ "
        "ແລະຕ້ອງສົ່ງຄືນພາຍໃນສອງອາທິດ ຖ້າສົ່ງຊ້າຈະຕ້ອງເສຍຄ່າປັບໃໝຕາມລະບຽບ",
        "ແມວມັກກິນປາແລະນອນເທິງຫລັງຄາ",
    ),
    "khmer": (
        "បណ្ណាល័យបើករៀងរាល់ថ្ងៃពីព្រឹកដល់ល្ងាច។ សមាជិកអាចខ្ចីសៀវភៅបានប្រាំក្បាលក្នុងមួយលើក "
        "ហើយត្រូវសងវិញក្នុងរយៈពេលពីរសប្តាហ៍។ បើសងយឺតត្រូវបង់ប្រាក់ពិន័យតាមបទបញ្ជា។",
        "ឆ្មាចូលចិត្តស៊ីត្រីហើយដេកលើដំបូល។",
    ),
    "burmese": (
        "စာကြည့်တိုက်ကို နေ့တိုင်း မနက်မှ ညနေအထိ ဖွင့်ပါသည်။ အသင်းဝင်များသည် တစ်ကြိမ်လျှင် "
        "စာအုပ်ငါးအုပ် ငှားနိုင်ပြီး နှစ်ပတ်အတွင်း ပြန်အပ်ရမည်။ နောက်ကျလျှင် ဒဏ်ကြေး ပေးဆောင်ရမည်။",
        "ကြောင်သည် ခေါင်မိုးပေါ်တွင် အိပ်နေသည်။",
    ),
    "chinese": ("图书馆每天从上午到下午都开放。会员在一个月中可以借五本书。", "猫在上午是开心的。"),
    "japanese": (
        "図書館は毎日開いています。会員は本を五冊まで借りることができます。",
        "猫は屋根で寝ています。",
    ),
    "korean": (
        "도서관은 매일 아침부터 저녁까지 문을 엽니다. 회원은 책을 빌릴 수 있습니다.",
        "고양이는 지붕에서 잡니다.",
    ),
    "hindi": (
        "पुस्तकालय हर दिन खुला है। सदस्य घर पर किताबें ले जा सकते हैं और यह मुफ़्त है।",
        "यह बिल्ली छत पर है।",
    ),
    "german": (
        "Die Bibliothek ist täglich offen, und auf dem Hof ist ein Café.",
        "Die Katze ist auf dem Dach.",
    ),
    "spanish": (
        "La biblioteca está en el centro y abre todos los días.",
        "La gata está en el tejado.",
    ),
    "french": (
        "Le prêt est gratuit et il se fait sur le site de la bibliothèque.",
        "Le chat est sur le toit.",
    ),
}


def rag(passage, answer):
    return {"input": "?", "contexts": [passage], "output": answer}


@pytest.mark.parametrize("language", UNRELATED)
def test_an_unrelated_answer_fails_and_the_passage_itself_passes(language):
    passage, answer = UNRELATED[language]
    assert [scored(LEXICAL, rag(passage, text)).passed for text in (answer, passage)] == [
        False,
        True,
    ]


@pytest.mark.parametrize(
    ("passage", "answer", "passed"),
    [
        (
            "Die Mitglieder leihen die neuen Bücher aus.",
            "Ein Mitglied leiht das neue Buch aus.",
            True,
        ),
        ("Die Bibliothek öffnet am Montag.", "Die Bibliothek öffnet am Montag nicht.", False),
        ("Die Gebühr beträgt 1.000 Euro im Jahr.", "Die Gebühr beträgt 1 Euro im Jahr.", False),
        ("Los socios pueden reservar las salas.", "El socio puede reservar una sala.", True),
        (
            "Los socios pueden reservar las salas.",
            "Los socios no pueden reservar las salas.",
            False,
        ),
        (
            "L'entrée du musée est gratuite le lundi.",
            "L'entrée du musée n'est pas gratuite.",
            False,
        ),
        ("ห้องสมุดเปิดวันจันทร์", "ห้องสมุดไม่เปิดวันจันทร์", False),
        ("ค่าปรับวันละ ๕ บาท", "ค่าปรับวันละ 5 บาท", True),
        ("仓库周一开门。", "仓库周一不开门。", False),
    ],
)
def test_endings_negations_and_numbers_are_read_in_the_language(passage, answer, passed):
    assert scored(LEXICAL, rag(passage, answer)).passed is passed


def test_words_come_from_icu_and_stems_from_snowball():
    assert terms("แมวชอบกินปลาและนอน") == ["แมว", "ชอบ", "กิน", "ปลา", "นอน"]
    assert terms("generously running PDFs") == terms("generous runs PDF")


@pytest.mark.parametrize(
    "text", ["Towels cost four euros.", "Café Müller opens at nine.", '{"id": 7, "sku": "AB-1"}']
)
def test_short_english_and_data_are_not_taken_for_another_language(text):
    assert language_of(text) in (None, "en")


@pytest.mark.parametrize(
    ("metric", "case", "words"),
    [
        (LEXICAL, rag(POLISH.replace("jest", "nie jest"), POLISH), "Polish"),
        (LEXICAL, rag(UNRELATED["german"][0], "The library is open."), "English and German"),
        (
            ContextRelevance(engine="lexical"),
            {"input": "仓库什么时候关门？", "contexts": ["仓库五点关门。"], "output": ""},
            "chance",
        ),
    ],
)
def test_what_an_engine_cannot_read_gets_no_verdict(metric, case, words):
    for used in (metric, Rubric(dimensions={"only": {"metric": metric, "weight": 1}})):
        run = evaluate(None, [case], [used])
        assert (run.results[0].verdict, run.summary.warnings) == ("unscored", [])
        assert words in run.results[0].scores[used.name].reason


@pytest.mark.parametrize(
    ("passage", "answer", "passed"),
    [
        (
            "Crème brûlée à la vanille has gluten.",
            "Crème brûlée à la vanille has no gluten.",
            False,
        ),
        (f"{UNRELATED['german'][0]} Cards can be refunded.", "Cards cannot be refunded.", False),
        ("You can ask for the card. Karten sind gültig.", "Karten sind nicht gültig.", False),
        ("A loja fica perto do centro da cidade.", "A loja fica no centro da cidade.", True),
        ("El precio es de 1,500 pesos por mes.", "El precio es de 1.5 pesos por mes.", False),
        ("El precio es de 1,500 pesos por mes.", "El precio es de 1500 pesos por mes.", True),
        ("El precio es de 1.500 euros por mes.", "El precio es de 1500 euros por mes.", True),
        ("订单已发货，预计明天送达。", "订单未发货，预计明天送达。", False),
        ("仓库周一开门。", "未来仓库周一开门。", True),
        ("يمكن إرجاع المنتج خلال شهر.", "ولا يمكن إرجاع المنتج خلال شهر.", False),
    ],
)
def test_mixed_languages_and_regional_numbers(passage, answer, passed):
    assert scored(LEXICAL, rag(passage, answer)).passed is passed


@pytest.mark.parametrize("language", ["korean", "burmese"])
def test_an_unread_negation_cannot_save_an_unrelated_answer_or_spoil_a_copy(language):
    passage, unrelated = UNRELATED[language]
    assert scored(LEXICAL, rag(passage, unrelated)).passed is False
    assert scored(LEXICAL, rag(passage, passage)).passed
