// The page of a loop: its curve, its test before and after, its lessons and its rounds.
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

// The line follows the lessons that the loop held. A round that it rejected is a hollow dot off the line.
function learningCurve({rounds}) {
  const measured = rounds.filter((round) => round.validation !== null);
  const isHeld = (round) => round.won || round === measured[0];
  const dots = measured.map((round) => ({
    x: round.number, y: round.validation, tone: isHeld(round) ? "good" : "muted",
    text: `Round ${round.number}: ${percent(round.validation)} with ${count(round.lessons, "lesson")} (${round.note})`,
  }));
  const line = measured.map((round, place) => [round.number, measured.slice(0, place + 1).findLast(isHeld).validation]);
  return dots.length > 0 && chart({title: "Validation pass rate by round. A hollow dot was not kept", dots, line, height: 130,
    x: stepAxis(0, dots.at(-1).x, (round) => round ? `${round}` : "start"), y: shareAxis(dots.map((dot) => dot.y))});
}

function roundsCard({rounds}) {
  const tried = rounds.flatMap((round) => (round.tried ?? []).map((set) =>
    [round.number, delivered(set), `${percent(set.validation)} of ${count(set.cases, "case")}`, set.cost.input_tokens === null ? "–" : whole(set.cost.input_tokens)]));
  return card("Rounds",
    table(["round", "lessons", "a request gets", "train, at its start", "validation", ""], rounds.map((round) => [
      round.number, round.lessons, round.lessons ? delivered(round) : "–", percent(round.train), percent(round.validation),
      h(`span.${round.won ? "good" : "muted"}`, round.note)])),
    tried.length > 1 && h("details", h("summary", "The ways of giving lessons that were tried"), table(["round", "a request gets", "validation", "tokens in"], tried)));
}

function causeChangesCard({causes = [], to_mend = []}) {
  const tones = {gone: "good", left: "warn", new: "bad"};
  return causes.length + to_mend.length > 0 && card("Causes of failure",
    causes.length > 0 && table(["cause", "", "cases before", "cases after"], causes.map((cause) =>
      [h("span.text", cause.title), h(`span.badge.${tones[cause.status]}`, cause.status), cause.cases_before.length, cause.cases.length])),
    to_mend.length > 0 && [h("h3", "In training, and beyond any lesson"), to_mend.map((cause) =>
      h("p.text", `${cause.title} (${count(cause.cases.length, "case")}). `, h("span.muted", withCode(cause.advice))))]);
}

function requestCard(loop) {
  const rows = [["tokens in", "input_tokens", whole], ["tokens out", "output_tokens", whole], ["time", "latency", AMOUNTS.latency]];
  return card("What a request costs", table(["", "before", "after"], rows.map(([label, key, format]) =>
    [label, ...[loop.cost_before, loop.cost_after].map((cost) => cost[key] === null ? "not measured" : format(cost[key]))])));
}

function loopHead(loop, run, curve) {
  const {before, after} = loop, split = loop.confirmed ? "the test split" : "validation";
  const size = run ? count(run.about.cases, "case") : after && count(after.total, "trial");
  return verdictCard(loop.got_worse && loop.verdict === "pass" ? "not saved" : loop.verdict, loop.name, h("div.columns", h("div",
    loop.got_worse && h("p.bad", h("b", "Nothing was saved"), " to your lessons file, since the test got worse."),
    loop.worth_saving === false && loop.kept > 0 && !loop.got_worse && h("p", h("b", "Nothing was saved"), " to your lessons file, since no test showed a gain."),
    after && h("p", h("b", `${percent(before.pass_rate)} to ${percent(after.pass_rate)}`), ` on ${split} (${size}), with ${count(loop.kept, "lesson")}`,
      loop.kept > 0 && `. A request gets ${delivered(loop)}.`),
    after && gateLines(loop.got_worse ? {...after, verdict: null} : after),
    run?.comparison && changedCasesLine(run),
    loop.confirmed && loop.kept > 0 && loop.improved === false && !loop.got_worse && warning("The test does not show a gain beyond chance."),
    !loop.confirmed && warning("Unconfirmed: no held-out test was run, so this may be memorising."),
    warningLines(after?.warnings ?? []),
    h("p.muted", `Stopped (${loop.stop}): ${loop.reason} · ${count(loop.rollouts, "run")} of the agent`)), curve));
}

async function loopPage(wanted) {
  const loop = await ask("loop", wanted.loop), [earlier, later] = loop.runs;
  const run = later && await Object.assign(new Run(later, earlier), {name: "with the lessons", knownLessons: loop.texts}).open();
  const lessons = region("div"), curve = learningCurve(loop);
  lessons.update = () => lessons.show([run?.version, address()], () => [lessonsCard(loop, run), causeChangesCard(loop), roundsCard(loop), loop.cost_before && requestCard(loop)]);
  const parts = loop.verdict === "pass" && !loop.got_worse ? {lessons, ...partsOf(run)} : {...partsOf(run), lessons};
  return tabbedPage(run, () => loopHead(loop, run, curve), parts);
}
