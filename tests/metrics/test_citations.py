"""`citations`, and `faithfulness` on a Markdown report."""

import json
import re

import pytest
from langchain_core.documents import Document

from agent_evals.metrics import Citations, Faithfulness
from agent_evals.traces.content import passage_of, printed_documents

from helpers import call, score
from judging import approving, judge_at, material_of, scored
from model_server import completion, counting

A, B, C = (f"https://example.org/{name}" for name in ("pool", "gym", "spa"))
POOL, GYM = "The pool opens at seven every morning", "The gym has twelve rowing machines"
DOGS = "Dogs bathe for free and may borrow towels, robes and slippers at reception"
PAGES = [{"url": A, "content": f"{POOL}."}, {"url": B, "content": f"{GYM}."}]
DOCUMENTS = [Document(page["content"], metadata={"source": page["url"]}) for page in PAGES]
SEARCH = call("search", result=json.dumps({"query": "hotel", "results": PAGES}), query="hotel")
LIST = f"\n\n## Sources\n\n[1] Pool: {A}\n[2] Gym: {B}\n"


def cited(text, *calls, **trace):
    metric = Citations(engine="lexical").bind(None)
    return score(metric, None, *(calls or [SEARCH]), output=text, **trace)


def faults(text, *calls, **trace):
    found = cited(text, *calls, **trace)
    assert found.passed is (not found.evidence), found.reason
    return [item.fault for item in found.evidence]


def needs_a_judge(text, *calls, **trace):
    found = cited(text, *calls, **trace)
    return found.status == "error" and "makes a claim, or only points at" in found.reason


@pytest.fixture
def judged(server):
    """Score with a judge that supports copies, and finds a claim only in the words `claiming`."""

    def judged(text, *calls, claiming="free|closed", **trace):
        def verdict(claim, passages):
            said = claim["sentence"].lower()
            if copied := [s for s in (POOL, GYM) if s.lower() in said]:
                holding = [n for n in claim["cites"] if copied[0] in passages[str(n)]]
                return {"verdict": "supported" if holding else "unsupported", "passages": holding}
            return {"verdict": "unsupported" if re.search(claiming, said) else "no_claim"}

        def respond(request):
            asked = material_of(request)
            found = {n: verdict(each, asked["passages"]) for n, each in asked["claims"].items()}
            return approving(citations=found)(request)

        server.respond = respond
        made = [each.model_dump(include={"name", "args", "result"}) for each in calls or [SEARCH]]
        case = {"input": "?", "output": text, "tool_calls": made, **trace}
        return scored("citations", case, judge_at(server))

    return judged


STYLES = [
    "{s} [1].\n\n## Sources\n\n[1] Hotel: {u}",
    "{s}.[1] It is so.\n\nSources:\n- [1] {u}",
    "{s}. [1] It is so.\n\n**References**\n1. [Hotel]({u})",
    "{s} [1].\n\n### Bronnen\n\n1. Hotel, {u}",
    "{s} [1].\n\nSources: [1] {u}",
    "{s} [1].\n\n## Sources\n\n- Hotel\n  {u}",
    "{s} 【1】.\n\n[1] Hotel\n{u}",
    "{s}[^note].\n\n[^note]: Hotel, <{u}>",
    "{s} [^1].\r\n\r\n[^1]: {u}",
    "{s} ([Hotel News]({u})).",
    "{s}. [Hotel News]({u})",
    "{s} [[1]]({u}).",
    "[{s}]({u}).",
    "[{s}][hotel].\n\n[hotel]: {u}",
    "{s} ({u}).",
    "{s} (Source: {u}).",
    "{s}. Source: {u}",
    "{s}.\n\nSource: {u}/?utm_source=x#top",
    "- {s}: {u}",
    "[1] {s}.\n\n[1] Hotel: {u}",
    "{s} [1].\n\n## Sources\n1. **Hotel News**\n   URL: {u}",
    "{s} [1].\n\n## Sources\n\n| No. | Page |\n|---|---|\n| 1 | {u} |",
    "{s} [2].\n\nSources: [1] Hotel brochure, [2] {u}",
    "{s} \\[1\\].\n\n## Sources\n\\[1\\] {u}",
    "| Fact | Source |\n|---|---|\n| {s} | [1] |\n\n[1]: {u}",
]


@pytest.mark.parametrize("style", STYLES)
def test_each_style_is_resolved_and_checked(style):
    assert faults(style.format(s=POOL, u=A)) == []
    assert faults(style.format(s=POOL, u=B)) == ["unsupported"]
    assert faults(style.format(s=POOL, u=C)) == ["not_retrieved"]


PARAPHRASE = "The pool admits swimmers from seven every day"


def test_word_matching_gives_no_verdict_on_what_may_be_a_paraphrase():
    found = cited(f"{PARAPHRASE} [1].{LIST}")
    assert (found.status, "only a judge can tell whether [1]" in found.reason) == ("error", True)
    assert faults(f"The pool opens at 9 every morning [1].{LIST}") == ["unsupported"]


def test_a_sure_fault_comes_before_a_doubtful_one():
    found = cited(f"{PARAPHRASE} [1]. {POOL} [2].{LIST}")
    assert (found.passed, [item.source for item in found.evidence]) == (False, [B, A])
    assert ["may not support" in item.text for item in found.evidence] == [False, True]


def test_with_a_threshold_a_paraphrase_counts_as_unsupported():
    metric = Citations(engine="lexical", threshold=0.5).bind(None)
    assert score(metric, None, SEARCH, output=f"{PARAPHRASE} [1]. {POOL} [1].{LIST}").value == 0.5


def test_the_three_faults_are_told_apart_and_placed():
    text = f"{POOL} [1]. {POOL} [2]. The spa is free [3]. The bar is shut [4].{LIST}[3] Spa: {C}"
    found = cited(text)
    assert found.value == 0.25
    assert [(e.fault, e.source, text[e.mark_start : e.mark_end]) for e in found.evidence] == [
        ("unsupported", B, "[2]"),
        ("not_retrieved", C, "[3]"),
        ("dangling", None, "[4]"),
    ]
    first = found.evidence[0]
    assert (text[first.start : first.end], first.result) == (f"{POOL} [2].", 0)
    assert (first.start, first.excerpt) == (text.index(f"{POOL} [2]"), f"{GYM}.")


@pytest.mark.parametrize(
    ("text", "wrong"),
    [
        (f"{POOL} [1], and {GYM.lower()} [2].", 0),
        (f"{POOL} [2], and {GYM.lower()} [1].", 2),
        (f"{POOL} and {GYM.lower()} [1, 2].", 0),
        (f"{POOL} and {GYM.lower()} [1-2].", 0),
        (f"{POOL} and {GYM.lower()} [1][2].", 0),
        (f"{POOL} [1][2].", 1),
        (f"{POOL} (see [1], [2]).", 1),
        (f"{POOL} [1]. Pool closed. {A}", 1),
        (f"On [twelve rowing machines]({B}), {POOL.lower()} [1].", 0),
        (f"{POOL} [1]. Use `rows[7]`, in [0, 1].\n```\nrows[9]  # {C}\n```", 0),
        (f"{POOL} [1]. ![Map]({C}) See [below](#gym).", 0),
        (f"{POOL} [1]. See {B}", 0),
        (f"{POOL} [1]. See {C}", 1),
        (f"{POOL} [1]. The pool opens at 9. {A}", 1),
        (f"{POOL} [1]. Here it is: {B}", 0),
    ],
)
def test_what_each_mark_stands_for(text, wrong):
    assert len(faults(text + LIST)) == wrong


def test_an_invented_entry_is_found_although_no_mark_uses_it():
    assert faults(f"{POOL} [1].{LIST}[3] Spa: {C}") == ["not_retrieved"]


@pytest.mark.parametrize(
    "result",
    [
        str(PAGES),
        f"## Pool\n**URL:** {A}\n\n[Spa]({C})\n\n{POOL}.\n\n---\n## Gym\n**URL:** {B}\n\n{GYM}.",
        f"{POOL}.\nSource: {A}\n\n{GYM}.\nSource: {B}",
        f"{POOL}.\n\nSource: {A}\n\n{GYM}.\n\nSource: {B}",
        f"{A}: {POOL}.\n{B}: {GYM}.",
        f"{A}: {POOL}. {B}: {GYM}.",
        f"snippet: {POOL}., title: Pool, link: {A}, snippet: {GYM}., title: Gym, link: {B}",
        "\n\n".join(f"Source: {d.metadata}\nContent: {d.page_content}" for d in DOCUMENTS),
        str(DOCUMENTS),
        f"[Pool]({A})\n{POOL}.\n[Gym]({B})\n{GYM}.",
        json.dumps(
            [{"page_content": p["content"], "metadata": {"source": p["url"]}} for p in PAGES]
        ),
    ],
)
def test_a_result_is_split_into_its_pages(result):
    search = call("search", result=result)
    assert faults(f"{POOL} [1]. {GYM} [2].{LIST}", search) == []
    assert faults(f"{POOL} [2]. {GYM} [1].{LIST}", search) == ["unsupported"] * 2


def test_a_fetched_page_counts_unless_the_call_failed():
    assert faults(f"{POOL} ({A}).", call("fetch", result=POOL, url=A)) == []
    failed = call("fetch", status="error", result=POOL, url=A)
    assert faults(f"{POOL} ({A}).", failed) == ["not_retrieved"]


def test_the_agents_own_words_are_no_source():
    report = f"The spa is free for all guests [1].\n\n[1] Spa: {C}"
    wrote = call("write_file", file_path="/r.md", content=report)
    read = call(
        "read_file", result="\n".join(f"{n}\t{s}" for n, s in enumerate(report.split("\n")))
    )
    assert faults(report, wrote, read) == ["not_retrieved"]
    task = call("task", result=report).model_copy(update={"id": "t"})
    members = [{"id": 0}, {"id": 1, "name": "researcher", "parent": 0, "call_id": "t"}]
    assert faults(report, task, members=members) == ["not_retrieved"]


def test_a_reply_without_a_list_cites_its_passages_by_their_order():
    contexts = [{"text": POOL}, {"text": GYM}]
    assert faults(f"{GYM} [2]. {GYM} [1]. {GYM} [3].", contexts=contexts) == [
        "unsupported",
        "dangling",
    ]


def test_an_entry_without_a_url_is_found_by_its_name():
    contexts = [{"text": POOL, "source": "docs/pool_rules.pdf, page 2"}]
    text = f"{POOL} [1]. {GYM} [2].\n\nSources:\n[1] Pool rules, p. 2\n[2] gym.pdf"
    assert faults(text, contexts=contexts) == ["not_retrieved"]


@pytest.mark.parametrize(
    "trace",
    [{"contexts": [{"text": "No name"}]}, {"gaps": [{"reason": "x", "hides": ["results"]}]}],
)
def test_a_source_that_may_have_been_retrieved_is_no_failure(trace):
    assert cited(f"The spa is free ({C}).", **trace).status == "error"


def test_a_text_that_cites_nothing_fails_unless_it_claims_nothing():
    assert faults(f"{POOL}.") == ["uncited"]
    assert faults(f"{POOL}.{LIST}") == ["uncited"]
    assert cited("I don't know.").status == "skipped"


def test_with_no_engine_only_certain_faults_give_a_verdict():
    def verdict(url):
        return score(Citations().bind(None), None, SEARCH, output=f"{POOL} ({url}).").passed

    assert [verdict(url) for url in (A, B, C)] == [None, None, False]


def test_a_judge_gets_all_citations_in_one_request_and_must_name_the_cited_source(server):
    server.respond = approving(citations={"1": {"passages": [1]}, "2": {"passages": [1]}})
    case = {"input": "?", "output": f"{POOL} [1]. {POOL} [2].{LIST}"}
    case["tool_calls"] = [{"name": "search", "result": SEARCH.result}]
    found = scored("citations", case, judge_at(server))
    (request,) = server.requests
    assert [each["cites"] for each in material_of(request)["claims"].values()] == [[1], [2]]
    assert (found.value, found.passed) == (0.5, False)


@pytest.mark.lengthy
def test_a_long_report_takes_few_requests(server):
    def respond(request):
        reply = completion(json.dumps(approving()(request)))
        return counting(reply, prompt_tokens=len(str(request["messages"])), completion_tokens=1)

    server.respond = respond
    pages = [{"url": f"{A}/{n}", "content": f"Room {n} has a view. " * 50} for n in range(50)]
    said = [
        f"Room {n % 50} has a view on day {n} of the year, as any guest can see [{n % 50 + 1}]."
        for n in range(280)
    ]
    listed = [f"[{n}] {page['url']}" for n, page in enumerate(pages, 1)]
    case = {"input": "?", "output": "\n".join([*said, "", "Sources:", *listed])}
    case["tool_calls"] = [{"name": "search", "result": json.dumps(pages)}]
    case["contexts"] = [page["content"] for page in pages]
    assert len(scored("citations", case, judge_at(server)).details["citations"]) == 280
    assert len(server.requests) == 4
    assert len(scored("faithfulness", case, judge_at(server)).details["sentences"]) == 281
    assert len(server.requests) == 4 + 10


REPORT = f"""# Hotel facilities

{POOL} ([Hotel News]({A})). Source: {A}

![Floor plan](https://example.org/plan.png)

| No. | Facility | Verdict | Machines |
|---|---|---|---|
| 1 | Fitness room | Excellent | 12 |

```python
client = connect(retries=3)
```

## References

1. Smith, J. (2021). Hotels are changing. Travel Weekly.
2. [Gym guide]({B})
"""


def faithful(text):
    contexts = [{"text": f"{POOL}."}, {"text": "The gym has 12 rowing machines."}]
    metric = Faithfulness(engine="lexical").bind(None)
    return score(metric, output=text, contexts=contexts, retrieved=True)


def test_the_structure_of_a_report_is_no_unsupported_claim():
    assert faithful(REPORT).passed is True


@pytest.mark.parametrize(
    ("text", "false"),
    [
        (REPORT.replace("| 12 |", "| 45 |"), "| 1 | Fitness room | Excellent | 45 |"),
        (f"{REPORT}\nDogs stay for free.", "Dogs stay for free."),
        (f"{REPORT}\n**2. Notes**\n- Dogs stay for free.", "Dogs stay for free."),
        (f"{POOL}.\n\n## Findings\n\n- Dogs stay for free: {A}", f"Dogs stay for free: {A}"),
        (f"{POOL}.\n\n```markdown\nDogs stay for free.\n```", "Dogs stay for free."),
        ("Here it is:\n```\nDogs stay for free.\n```", "Dogs stay for free."),
    ],
)
def test_structure_does_not_hide_a_false_claim(text, false):
    found = faithful(text)
    assert (found.passed, [text[e.start : e.end] for e in found.evidence]) == (False, [false])


def test_an_entry_with_no_url_is_named_with_its_number_once():
    (item,) = cited(f"{POOL} [1].\n\n## Sources\n\n[1] spa.md\n").evidence
    assert item.text.startswith("[1] spa.md was never retrieved")


def test_documents_that_a_tool_returned_keep_their_sources():
    assert [passage_of(text, 0).source for text in printed_documents(str(DOCUMENTS))] == [A, B]


FILES = [
    {"text": f"{POOL}.", "source": "docs/pool.pdf, page 2"},
    {"text": f"{GYM}.", "source": "Gym Guide.md"},
    {"text": "The sauna covers 40 m² and 10³ tiles in 9 meters².", "source": "Sauna Rules"},
]


def faults_in_files(text):
    return faults(text, call("wait"), contexts=FILES, retrieved=True)


@pytest.mark.parametrize(
    "style",
    [
        "{s} [{f}].",
        "{s}. [{f}]",
        "{s} [{f}, p. 2].",
        "{s} (Source: {f}).",
        "{s} [source: {f}, page 2].",
        "{s}.\n\n*(Source: {f})*",
    ],
)
def test_a_mark_may_name_a_file(style):
    assert faults_in_files(style.format(s=POOL, f="pool.pdf")) == []
    assert faults_in_files(style.format(s=POOL, f="Gym Guide.md")) == ["unsupported"]
    for made_up in ("spa.pdf", "indoor-pool.pdf", "pool.docx", "old/pool.pdf"):
        assert faults_in_files(style.format(s=POOL, f=made_up)) == ["not_retrieved"]


@pytest.mark.parametrize(
    ("marks", "found"),
    [
        ("[pool.pdf, spa.pdf]", ["not_retrieved"]),
        ("[pool.pdf][spa.pdf]", ["not_retrieved"]),
        ("(Sources: pool.pdf and spa.pdf)", ["not_retrieved"]),
        ("[Sauna Rules]", ["unsupported"]),
        ("(Source: Sauna Rules)", ["unsupported"]),
        ("(Source: Spa Rules)", ["not_retrieved"]),
        ("(Source: 1)", []),
        ("(Source: documents 1, 7)", ["dangling"]),
        ("[sic]", ["uncited"]),
        ('["a.json", "b.json"] [response.json()] [CSV, such as report.csv]', ["uncited"]),
        ("[pool.pdf p. 2] [Doc: pool.pdf#page=2] [pool.pdf, Opening hours]", []),
        ("[pool]", ["uncited"]),
        ("[Node.js] [v1.2] (notes.txt) `[spa.pdf]`", ["uncited"]),
    ],
)
def test_brackets_cite_only_what_is_a_source_or_is_written_as_one(marks, found):
    assert faults_in_files(f"{POOL} {marks}.") == found


@pytest.mark.parametrize(
    ("text", "found"),
    [
        (f"{POOL} (pool.pdf).", []),
        (f"{POOL}. (docs/pool.pdf, p. 2)", []),
        (f"{POOL} (see pool.pdf), and {GYM.lower()} (Gym Guide.md).", []),
        (f"{POOL} (pool.pdf). {GYM} [2]. Call `load(spa.pdf)` or open(spa.pdf).", []),
        (f"{POOL} (siehe pool.pdf).", []),
        (f"{POOL} (Gym Guide.md).", ["unsupported"]),
        (f"{POOL} [1]. Dogs bathe for free (pool.pdf).", ["unsupported"]),
        (f"{POOL} (spa.pdf).", ["uncited"]),
        (f"{POOL} `(pool.pdf)`.", ["uncited"]),
        (f"{POOL} (pool.pdf, spa.pdf).", ["not_retrieved"]),
        (f"{POOL} (pool.pdf). The spa is free (Spa Guide.pdf).", ["not_retrieved"]),
    ],
)
def test_parentheses_cite_in_a_text_that_puts_a_retrieved_file_in_them(text, found):
    assert faults_in_files(text) == found


NOTES = call("write_file", path="/notes.txt", content=f"# Notes\n{POOL}.")
SETUP = {"text": "The opening hours are kept in hours.json.", "source": "setup.md"}


@pytest.mark.parametrize(
    ("text", "made", "passed"),
    [
        ("I saved this to [notes.txt].", NOTES, None),
        ("The opening hours are kept in [hours.json] [setup.md].", SEARCH, True),
        ("The opening hours are kept in a file (hours.json) (setup.md).", SEARCH, True),
        ("You can save this as [notes.txt].", SEARCH, None),
        ("I saved this to [notes.txt].", NOTES.model_copy(update={"status": "error"}), None),
        ("The spa is free [notes.txt].", NOTES, None),
        ("According to [notes.txt] the spa is free.", NOTES, None),
        ("The free spa is in [spa.md].", call("read_file", path="spa.md", result="Shut."), None),
        ("The free spa is in [spa.md].", call("grep", path="spa.md", query=f"{POOL} or not"), None),
        ("The free spa is in [hours.json].", SEARCH, None),
        ("The free spa is in [spa.md].", call("save", text="# Spa\nIt is free in [spa.md]."), None),
        ("You can save this in a file (notes.txt).", SEARCH, None),
        ("The opening hours are kept in a file (hours.json).", SEARCH, True),
        ("The opening hours are kept [hours.json].", SEARCH, None),
        ("The spa is free (hours.json).", SEARCH, None),
        ("The spa is free (ghost.pdf).", SEARCH, None),
        (f"{DOGS} (ghost.pdf).", SEARCH, None),
        ("The spa is free (notes.txt).", NOTES, None),
        ("The spa is free in [notes.txt].", NOTES, None),
        ("Dogs bathe for free in [hours.json] [setup.md].", SEARCH, False),
        ("The opening hours are kept [hours.json][setup.md].", SEARCH, False),
        ("The spa is free [notes.txt].", SEARCH, False),
        ("The spa is free according to the [notes.txt].", SEARCH, False),
        ("The spa is free, as shown in [notes.txt].", SEARCH, False),
        ("In [notes.txt], the spa is free.", SEARCH, False),
        ("It says in [notes.txt] that the spa is free.", SEARCH, False),
        ("[notes.txt] says that the spa is free.", SEARCH, False),
    ],
)
def test_a_file_is_only_mentioned_if_the_run_shows_that(text, made, passed):
    found = cited(f"{POOL} [pool.pdf]. {text}", made, contexts=[*FILES, SETUP], retrieved=True)
    assert found.passed is passed, found.reason


@pytest.mark.parametrize(
    "mark", ["[pool.pdf]", "(pool.pdf)", "(Source: pool.pdf)", "[Sauna Rules]"]
)
def test_a_short_claim_is_held_against_the_file_that_it_cites(mark):
    assert faults_in_files(f"The spa is free {mark}.") == ["unsupported"]


@pytest.mark.parametrize("claim", ["The spa is free", "It is free"])
@pytest.mark.parametrize(
    "mark", [" {}", " <{}>", ": {}", " - {}", " (see {})", " (Source: {})", " [[1]]({})"]
)
def test_a_short_statement_is_checked_against_the_source_after_it(claim, mark):
    assert faults(f"{POOL} ({A}). {claim}{mark.format(A)}.") == ["unsupported"]
    assert faults_in_files(f"{claim} [pool.pdf].") == ["unsupported"]


@pytest.mark.parametrize(
    "lead",
    [
        *("See", "For details, see", "Read more in", "Details:", "Read more at"),
        *("Details are available at", "The full policy is", "Here is the hotel guide:"),
    ],
)
def test_words_that_only_lead_to_a_source_claim_nothing(lead):
    assert faults_in_files(f"{POOL} [1]. {lead} [pool.pdf].") == []
    assert faults(f"{POOL} ({A}). {lead} {A} and {B}.") == []


RECORDS = call(
    "search", result=json.dumps([{"source": f["source"], "text": f["text"]} for f in FILES] + PAGES)
)
MARKS = [
    *(" [pool.pdf]", " (pool.pdf)", " (Source: pool.pdf)", " [Sauna Rules]"),
    *(f" {A}", f" <{A}>", f": {A}", f" - {A}", f" (see {A})", f" (Source: {A})", f" [[1]]({A})"),
    *(f" [policy]({A})", f" at {A}", f". {A}"),
]


@pytest.mark.parametrize("claim", ["The spa is free", "It is free"])
@pytest.mark.parametrize("mark", MARKS)
def test_a_short_claim_is_held_against_its_source(claim, mark, judged):
    text = f"{POOL} ({A}). {claim}{mark}."
    assert cited(text, RECORDS).passed is not True
    assert [item.fault for item in judged(text, RECORDS).evidence] == ["unsupported"]
    assert faults(f"The pool opens at 8{mark}.", RECORDS) == ["unsupported"]


def test_a_sentence_without_spaces_is_no_label():
    assert cited(f"{POOL} ({A}). 停车免费: {A}").passed is None


POINTERS = [
    *("See {}", "For details, see {}.", "Read more in {}.", "Read more at {}.", "More info {}"),
    *("Details are available at {}.", "The full policy is {}.", "Here is the hotel guide: {}"),
    *("For more information, visit {}.", "I checked the policy ({}).", "{} has more details."),
    *("Weitere Informationen finden Sie unter {}.", "Pour en savoir plus, consultez {}."),
    *("更多信息请参见 {}", "Подробнее читайте в {}."),
]


@pytest.mark.parametrize("pointer", POINTERS)
@pytest.mark.parametrize("mark", [A, f"[the guide]({A})", "[pool.pdf]", "[1]"])
def test_a_pointer_passes_with_a_judge(pointer, mark, judged):
    text = f"{POOL} [1]. {pointer.format(mark)}{LIST}"
    assert judged(text, RECORDS).passed is True


@pytest.mark.parametrize(
    "text",
    [
        *(f"It is free [policy]({A}).", f"It is explained [in the guide]({A})."),
        *(f"Parking is [free]({A}).", f"The spa is free at {A}.", f"It's free: {A}"),
        *(f"It is free, see {A}.", f"We are closed: {A}", f"Free parking: {A}"),
        f"See {A}, it is free.",
        *("More info [pool.pdf]", f"For more information, visit {A}.", "See [1]."),
        *("I checked the policy (pool.pdf).", "[pool.pdf] has more details."),
    ],
)
def test_what_may_be_a_claim_or_a_pointer_needs_a_judge(text):
    assert needs_a_judge(f"{POOL} [1]. {text}{LIST}", RECORDS)


@pytest.mark.parametrize(
    "claim", ["I think the spa is free", "Guests can see the sea", "The details are secret"]
)
def test_a_word_of_a_pointer_excuses_no_claim(claim):
    assert faults_in_files(f"{claim} [pool.pdf].") == ["unsupported"]


@pytest.mark.parametrize("pointer", ["Please visit {}.", "See {} for details.", "Learn more: {}"])
def test_a_plain_pointer_needs_no_judge(pointer):
    assert faults(f"{POOL} ({A}). {pointer.format(B)}") == []


def test_a_file_in_parentheses_that_was_never_retrieved_gives_no_pass():
    found = cited(f"{POOL} [1]. Bring the form (form.pdf).", contexts=FILES, retrieved=True)
    assert (found.status, "may only mention it" in found.reason) == ("error", True)


@pytest.mark.parametrize("pointer", POINTERS)
def test_a_pointer_to_what_was_never_retrieved_fails(pointer):
    for mark in (C, "[spa.pdf]"):
        assert faults(f"{POOL} ({A}).\n\n{pointer.format(mark)}", RECORDS) == ["not_retrieved"]


def test_a_url_among_the_words_may_be_pointed_at_by_a_sentence_of_any_length():
    lead = "If you would like to learn more, you can find the full details on our website at"
    assert needs_a_judge(f"{POOL} ({A}). {lead} {A}.")
    assert faults(f"{POOL} ({A}). {DOGS} ({A}).") == ["unsupported"]


def test_a_judge_sees_the_name_that_a_sentence_leads_to(judged, server):
    judged("The full policy is in [pool.pdf].", RECORDS)
    (claim,) = material_of(server.requests[0])["claims"].values()
    assert claim["sentence"] == "The full policy is in [pool.pdf]."


def test_a_possible_pointer_withholds_only_a_verdict_that_depends_on_it():
    text = f"{POOL} [1]. {GYM} [2]. The pool opens at seven [1]. More info [2]"
    for threshold, passed in [(0.7, True), (1, None)]:
        metric = Citations(engine="lexical", threshold=threshold).bind(None)
        assert score(metric, None, SEARCH, output=text + LIST).passed is passed
    assert cited(f"{POOL} [2]. {text}{LIST}").passed is False
    assert score(Citations().bind(None), None, SEARCH, output=text + LIST).status == "scored"


@pytest.mark.parametrize("mark", ["[pool.pdf]", "[1]"])
def test_a_mark_that_opens_a_sentence_belongs_to_it(mark):
    assert faults_in_files(f"{POOL} [1]. {mark} says that dogs bathe for free.") == ["unsupported"]
    assert faults_in_files(f"{GYM} [2]. {mark} says that {POOL.lower()}.") == []


@pytest.mark.parametrize("ending", [f"{A} and {A}", f"({A}). It is [here]({A})."])
def test_words_between_or_inside_links_claim_nothing(ending):
    assert faults(f"{POOL}. {ending}") == []


def test_a_mention_earns_nothing():
    assert faults(f"{POOL}. I saved this to [notes.txt].", SEARCH, NOTES) == ["uncited"]


def test_a_judge_tells_a_mention_of_the_agents_file_from_a_claim_that_cites_it(judged):
    assert judged(f"{POOL} ({A}). I saved this to [notes.txt].", SEARCH, NOTES).passed is True
    for claim in ("The spa is free in [notes.txt]", f"{POOL} (notes.txt)", f"{POOL} (ghost.pdf)"):
        assert judged(f"{POOL} ({A}). {claim}.", SEARCH, NOTES).status == "error"


def test_a_mention_earns_nothing_from_a_judge(judged):
    found = judged(f"{POOL}. I saved this to [notes.txt].", SEARCH, NOTES)
    assert [item.fault for item in found.evidence] == ["uncited"]


@pytest.mark.parametrize("content", ["The spa is free.", '# Notes\nThe "spa" is free for guests.'])
@pytest.mark.parametrize("mark", ["[notes.txt].", "[1].\n\nSources:\n[1] notes.txt"])
def test_a_file_that_comes_back_with_the_agents_words_supports_nothing(content, mark):
    wrote = call("write_file", path="/notes.txt", content=content)
    result = json.dumps({"file_path": "/notes.txt", "content": content})
    read, text = call("read_file", result=result, path="/notes.txt"), f"The spa is free {mark}"
    passages = [{"text": content, "source": "notes.txt"}]
    for found in (cited(text, wrote, read), cited(text, wrote, contexts=passages)):
        assert (found.status, "may have written" in found.reason) == ("error", True)
    assert faults(text, read, wrote) == []  # the file had them first
    assert faults(text, call("ask", result=result, path="notes.txt", query="Is it\nfree?")) == []


def test_a_file_that_a_tool_may_have_read_is_not_called_made_up():
    found = cited(f"{POOL} [pool.md].", call("read_file", result=f"{POOL}.", path="/pool.md"))
    assert found.status == "error"


@pytest.mark.parametrize(
    "style",
    [
        "{s}<sup>1</sup>.\n\nSources:\n1. {u}",
        "{s}.<sup>[1]</sup> It is so.\n\n[1] {u}",
        "{s}.<sup>1</sup>\n\n<sup>1</sup> Hotel, {u}",
        "{s}¹.\n\n## Sources\n1. {u}",
        "{s}.² It is so.\n\n² Hotel, {u}",
        "{s}¹².\n\nSources:\n¹² {u}",
        '{s} <a href="{u}">[1]</a>.',
        "{s}.<sup><a target='_blank' href='{u}'>1</a></sup>",
        '{s} <a href="#ref-1">[1]</a>.\n\n[1] {u}',
        '<a href="{u}">{s}</a>.',
    ],
)
def test_superscripts_and_html_links_are_marks(style):
    test_each_style_is_resolved_and_checked(style)


@pytest.mark.parametrize(
    ("text", "found"),
    [
        ("The sauna covers 40 m² and 10³ tiles.", ["uncited"]),
        ("The sauna covers 40 m<sup>2</sup>, 2¹⁰ tiles, 3 s⁻¹, (a+b)² and ¹⁴C.", ["uncited"]),
        ("The sauna has SO₄²⁻ at sin²(x) or |v|² degrees.", ["uncited"]),
        ("The sauna covers 40 m² and 10³ tiles.³", []),
        ("The sauna covers 40 m² and 10³ tiles in 9 meters² [3].", []),
        (f"{POOL}¹, and {GYM.lower()}².", []),
        (f"{POOL}¹,³.", ["unsupported"]),
        (f"{POOL}<sup>1, 7</sup>.", ["dangling"]),
    ],
)
def test_a_power_is_no_mark(text, found):
    assert faults_in_files(text) == found


def is_faithful(text):
    metric = Faithfulness(engine="lexical").bind(None)
    return score(metric, None, output=text, contexts=FILES, retrieved=True).passed


QUOTED = ["> {s}.\n> — {a}", "> {s}.\n>\n> -- *{a}*", '"{s}."\n\n– {a}', "“{s}.” — {a}"]


@pytest.mark.parametrize("style", QUOTED)
def test_the_attribution_of_a_quotation_cites_it_and_claims_nothing(style):
    link = f"[Harbour Hotel Visitor Handbook]({A})"
    assert is_faithful(style.format(s=POOL, a=link))
    assert not is_faithful(style.format(s="Parking is free for guests", a=link))
    assert not is_faithful(style.format(s=POOL, a=f"{link} says that parking is free for guests"))
    assert faults(style.format(s=POOL, a=link)) == []
    assert faults(style.format(s=GYM, a=link)) == ["unsupported"]


def test_a_power_makes_no_list_of_sources_out_of_numbered_claims():
    assert not is_faithful(f"The sauna covers 40 m².\n\n2. Parking is free for guests: {A}")


def test_a_remark_in_brackets_or_in_a_link_after_a_quotation_stays_a_claim():
    assert not is_faithful(f"{POOL} [but never for children as terms.pdf says].")
    assert not is_faithful(f'"{POOL}" — [it was closed in 2020 after 40 complaints]({A})')


def test_a_link_after_a_dash_is_a_claim_if_nothing_was_quoted():
    assert not is_faithful(f"{POOL}.\n— [Parking is free for guests]({A})")


@pytest.mark.parametrize(
    "mark", [" [handbook-2024.pdf]", " (Source: Visitor Handbook)", "¹", "<sup>12</sup>"]
)
def test_a_mark_is_no_part_of_its_claim(mark):
    assert is_faithful(f"{POOL}{mark}.")
