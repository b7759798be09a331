// The page of a loop: its test before and after, its lessons and its rounds.
const delivered = ({top_k, delivery, per}) =>
  `${top_k ? `the closest ${top_k}${per === "step" ? " at each step" : ""}` : "all"}, ${delivery === "turns" ? "as earlier turns" : "in the system message"}`;
const points = (effect) => `${effect > 0 ? "+" : ""}${+(effect * 100).toFixed(1)} points`;

function lessonRow(lesson, loop, cases) {
  const state = lesson.is_kept ? "kept" : "dropped", isOwn = lesson.effect !== null && !lesson.with_others;
  // A case counts for every lesson that it got, which tells them apart only if they are selected.
  const hasCounts = lesson.is_kept && (isOwn || loop.top_k);
  return [
    !loop.got_worse ? badge(state) : h("span.muted", `would be ${state}`),
    [longText("div.text", lesson.text), cases && link({lesson: lesson.id, tab: "cases", show: "", ...opening("")}, `${count(cases.length, "case")} got it`)],
    lesson.round ?? "–",
    isOwn ? points(lesson.effect) : h("span.muted", lesson.effect === null ? "not tested" : "not tested alone"),
    ...[lesson.helped, lesson.hurt].map((cases) => hasCounts ? cases ?? "–" : "–"), h("span.muted", lesson.why),
  ];
}

function lessonsCard(loop, run) {
  const casesOf = groupBy(run?.cases.values() ?? [], (each) => each.lesson);
  const shared = loop.lessons.filter((lesson) => lesson.effect !== null && lesson.with_others);
  const together = [...groupBy(shared, (lesson) => `${lesson.round} ${lesson.effect}`).values()].map(([lesson]) =>
    h("p", `The ${lesson.with_others + 1} lessons of round ${lesson.round ?? "?"} were tested together: ${points(lesson.effect)} on validation, in all.`));
  return card("Lessons", together,
    together.length > 0 && h("p.muted", h("code", "agent-evals evolve --prune"), " tests lessons one at a time."),
    table(["", "lesson", "round", "its own effect", "cases helped", "cases hurt", "why"], loop.lessons.map((lesson) => lessonRow(lesson, loop, casesOf.get(lesson.id)))),
    loop.unlisted > 0 && h("p.muted", `${whole(loop.unlisted)} more are in outcome.json.`));
}

function roundsCard({rounds}) {
  const measured = rounds.filter((round) => round.validation !== null);
  const dots = measured.map((round) => ({label: `${round.number}`, value: round.validation, tone: round.won ? "good" : "muted"}));
  return card("Validation pass rate by round", dots.length > 0 && trend(dots, "Validation pass rate by round"),
    table(["round", "lessons", "a request gets", "train, at its start", "validation", ""], rounds.map((round) => [
      round.number, round.lessons, round.lessons ? delivered(round) : "–", percent(round.train), percent(round.validation),
      h(`span.${round.won ? "good" : "muted"}`, round.note)])));
}

function requestCard(loop) {
  const rows = [["tokens in", "input_tokens", whole], ["tokens out", "output_tokens", whole], ["time", "latency", AMOUNTS.latency]];
  return card("What a request costs", table(["", "before", "after"], rows.map(([label, key, format]) =>
    [label, ...[loop.cost_before, loop.cost_after].map((cost) => cost[key] === null ? "not measured" : format(cost[key]))])));
}

function loopHead(loop, run) {
  const {before, after} = loop, split = loop.confirmed ? "the test split" : "validation";
  const size = run ? count(run.about.cases, "case") : after && count(after.total, "trial");
  return verdictCard(loop.got_worse && loop.verdict === "pass" ? "not saved" : loop.verdict, loop.name,
    loop.got_worse && h("p.bad", h("b", "Nothing was saved"), " to your lessons file, since the test got worse."),
    loop.worth_saving === false && loop.kept > 0 && !loop.got_worse && h("p", h("b", "Nothing was saved"), " to your lessons file, since no test showed a gain."),
    after && h("p", h("b", `${percent(before.pass_rate)} to ${percent(after.pass_rate)}`), ` on ${split} (${size}), with ${count(loop.kept, "lesson")}`,
      loop.kept > 0 && `. A request gets ${delivered(loop)}.`),
    after && gateLines(loop.got_worse ? {...after, verdict: null} : after),
    run?.comparison && changedCasesLine(run),
    loop.confirmed && loop.kept > 0 && loop.improved === false && !loop.got_worse && warning("The test does not show a gain beyond chance."),
    !loop.confirmed && warning("Unconfirmed: no held-out test was run, so this may be memorising."),
    warningLines(after?.warnings ?? []),
    h("p.muted", `Stopped (${loop.stop}): ${loop.reason} · ${count(loop.rollouts, "run")} of the agent`));
}

async function loopPage(wanted) {
  const loop = await ask("loop", wanted.loop), [earlier, later] = loop.runs;
  const run = later && await Object.assign(new Run(later, earlier), {name: "with the lessons", lessons: new Map(loop.texts)}).open();
  const lessons = region("div");
  lessons.update = () => lessons.show([run?.version, address()], () => [lessonsCard(loop, run), roundsCard(loop), loop.cost_before && requestCard(loop)]);
  const parts = loop.verdict === "pass" && !loop.got_worse ? {lessons, ...partsOf(run)} : {...partsOf(run), lessons};
  return tabbedPage(run, () => loopHead(loop, run), parts);
}
