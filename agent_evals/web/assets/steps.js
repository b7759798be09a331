// A trial's conversation, alone or aligned with another.
const callText = (call) => longText("code.text", call.text, call.marks);
const labelled = (items) => h("dl", items.map(({label, text}) => [h("dt", label), h("dd", longText("div.text", text))]));
const section = (title, items, build) => items.length > 0 && [h("h3", title), build(items)];

const AT_FAULT = {decision: "wrong decision", tool: "tool at fault", retrieval: "search at fault", answer: "wrong answer", crash: "crashed here", user: "user at fault"};
const isWrongCall = (step) => !step.is_right && (step.faults.length > 0 || step.suspect === "decision");
// How much it matters that a step stays in view when a long trace is shortened.
const weightOf = (step) => step?.suspect || step?.is_edit ? 2 : +Boolean(step?.faults?.length || step?.remarks);
const heaviest = (items, weigh) => items.reduce((most, item) => Math.max(most, weigh(item)), 0);

// Only an image that the trace itself holds is drawn. Nothing is loaded from an address.
function fileView({kind, url}) {
  const isStored = url?.startsWith("data:");
  if (isStored && kind === "image") return h("img.attached", {src: url, alt: "An attached image"});
  return h("div.muted.text", `Attached ${kind}`, !url ? ", which was not stored" : isStored ? ` (${url.slice(5).split(/[;,]/)[0]})` : `, not loaded: ${url}`);
}

const notesOf = (step) => step.notes?.map((note) => h(`span.muted.${note.startsWith("by ") ? "by" : ""}`, ` (${note})`));
const callView = (step) => [callText(step.call), notesOf(step), step.status !== "ok" && [" ", badge(step.status)], step.text && longText("div.text.result", step.text)];
const documentView = (step) => h("div.document", h("code.name.text", step.name, notesOf(step)), writtenView(step));

const OPEN_LESSONS = 3; // a step's list is folded if it is longer
const LESSON_START = 200; // the characters of a lesson that a step shows

function stepLessons({lessons, lessonTexts}) {
  const start = (letters) => letters.slice(0, LESSON_START).join("") + (letters.length > LESSON_START ? " …" : "");
  const item = (id) => h("li.text", start([...lessonTexts?.get(id) ?? id]));
  const list = region("ul"), show = () => list.show(null, () => lessons.map(item)), isOpen = lessons.length <= OPEN_LESSONS;
  if (isOpen) show();
  return h("details.taught", {open: isOpen, ontoggle: show}, h("summary", `Given ${count(lessons.length, "lesson")}`), list);
}

function stepView(step) {
  const faults = (step.faults ?? []).map((fault) => h("div.bad.text", fault));
  const isWrong = step.call ? isWrongCall(step) : !step.remarks && (faults.length > 0 || step.suspect);
  const body = step.call ? callView(step) : step.passages ? passagesView(step.passages) : step.name ? documentView(step) : [writtenView(step), notesOf(step)];
  return h(`div.step.${isWrong ? "wrong" : ""}`, h("span.who", step.who),
    h("div", step.lessons && stepLessons(step), body, step.files?.map(fileView), step.suspect && h("div", h("span.badge.bad.at-fault", AT_FAULT[step.suspect])),
      step.is_edit && h("div", h("span.badge.good.edit", "changed here")), faults));
}

const kindOf = (step) => step.call ? `call ${step.tool}` : step.name ? `made ${step.name}` : step.who;
const contentOf = (step) => JSON.stringify([kindOf(step), step.call?.text, step.status, step.text, step.files, step.passages?.map(({text, shown}) => [text, shown])]);

// Aligns two lists of steps as [old, new] pairs. It prefers equal steps, then steps of one kind.
function aligned(before, after) {
  const numbers = new Map(), numberOf = (text) => numbers.get(text) ?? numbers.set(text, numbers.size).get(text);
  const numbered = (describe) => [before, after].map((steps) => Int32Array.from(steps, (step) => numberOf(describe(step))));
  const [olds, news] = numbered(contentOf), [oldKinds, newKinds] = numbered(kindOf);
  const [oldCalls, newCalls] = [before, after].map((steps) => steps.map((step) => Boolean(step.call)));
  const worth = (i, j) => olds[i] === news[j] ? 4 : oldKinds[i] === newKinds[j] ? 2 : oldCalls[i] && newCalls[j] ? 1 : -1;
  const best = Array.from({length: before.length + 1}, () => new Int32Array(after.length + 1));
  for (let i = before.length - 1; i >= 0; i--) {
    for (let j = after.length - 1; j >= 0; j--) {
      best[i][j] = Math.max(best[i + 1][j], best[i][j + 1], best[i + 1][j + 1] + worth(i, j));
    }
  }
  const pairs = [];
  for (let i = 0, j = 0; i < before.length || j < after.length;) {
    const hasBoth = i < before.length && j < after.length;
    if (hasBoth && best[i][j] === best[i + 1][j + 1] + worth(i, j)) {
      pairs.push({isSame: olds[i] === news[j], steps: [before[i++], after[j++]]});
    } else if (j === after.length || (hasBoth && best[i][j] === best[i + 1][j])) {
      pairs.push({isSame: false, steps: [before[i++], null]});
    } else {
      pairs.push({isSame: false, steps: [null, after[j++]]});
    }
  }
  return pairs;
}

function pairView(pair, names, flag) {
  const sides = pair.steps.map((step, i) =>
    h("div", h("small.side", names[i]), step ? stepView(step) : h("div.step.muted", h("span"), "no such step")));
  return h(`div.aligned.${pair.isSame ? "same" : "differs"}.${flag ? "first" : ""}`, flag && h("b.flag", flag), sides);
}

// Returns the pair to flag and its label. The diagnosis says from which step on a difference matters.
function firstDifference(pairs) {
  const differs = (pair) => !pair.isSame, first = pairs.find(differs);
  const start = [1, 0].map((side) => pairs.findIndex((pair) => pair.steps[side]?.suspect)).find((place) => place >= 0);
  const telling = pairs.slice(start).find(differs) ?? first;
  return [telling, telling === first ? "First difference" : "First difference that matters"];
}

function expectedView(expected, steps, title, whose = "") {
  const list = (items, build, weigh) => !items.length ? h("p.muted", "none")
    : h("ol", shortened(items, (item, place) => fill(build(item), {value: place + 1}), weigh, "call", "li"));
  const due = (call) => h("li", callText(call), notesOf(call), call.is_missing && [" ", badge("not called")]);
  const made = (step) => h(`li.${isWrongCall(step) ? "wrong" : ""}`, callText(step.call), notesOf(step));
  return h("div.expected",
    expected.calls && h("div.pair",
      h("div", h("h3", `Expected calls${title}`), list(expected.calls, due, (call) => +(call.is_missing || call.marks.length > 0))),
      h("div", h("h3", `Actual calls${whose}`), list(steps.filter((step) => step.call), made, weightOf))),
    section(`Expected${title}`, expected.others, labelled));
}

function passagesView(passages) {
  return h("ol.passages", passages.map((passage) => h("li", {value: passage.number},
    !passage.shown && [badge("not shown"), " "],
    passage.source && h("b.text", passage.source), longText("div.text", passage.text))));
}

// `stepsOf(turn, place)` builds the steps of a turn, and `weigh` says how much it matters that they are seen.
function eachTurn(turns, stepsOf, weigh = (turn) => heaviest(turn.steps, weightOf), whose = "") {
  return shortened(turns, (turn, place) => h("div.turn",
    turns.length > 1 && h("h4", `Turn ${place + 1}`, !turn.steps.length && ": not reached"), stepsOf(turn, place),
    turn.expected && expectedView(turn.expected, turn.steps, ` in turn ${place + 1}`, whose)), weigh, "turn");
}

// A trial by itself. With a `team`, its steps are nested in the members that took them.
function soloView(turns, team) {
  return h("div.timeline", team ? teamView(team, turns, (treeOf) => eachTurn(turns, (turn, place) => treeOf(turn.steps, place)))
    : eachTurn(turns, (turn) => shortened(turn.steps, stepView, weightOf, "step")));
}

// `other` is {turns, names}: a trial to show beside this one, and what to call the two.
function turnsView(turns, other) {
  if (!other) return soloView(turns);
  const both = Array.from({length: Math.max(turns.length, other.turns.length)},
    (_, i) => ({steps: [], ...turns[i], pairs: aligned(other.turns[i]?.steps ?? [], turns[i]?.steps ?? [])}));
  const [first, flag] = firstDifference(both.flatMap((turn) => turn.pairs));
  const weigh = (pair) => pair === first ? 3 : heaviest(pair.steps, weightOf) || (pair.isSame ? 0 : 0.5);
  const pairsOf = (turn) => shortened(turn.pairs, (pair) => pairView(pair, other.names, pair === first && flag), weigh, "step");
  return h("div.timeline",
    h("div.aligned.names", other.names.map((name) => h("b", name))),
    !first && h("p.muted", "The steps, passages and changes are the same."),
    eachTurn(both, pairsOf, (turn) => heaviest(turn.pairs, weigh), ` (${other.names[1]})`));
}

const promptsView = (prompts, title = "System prompt") =>
  section(title, prompts, (texts) => texts.map((text) => longText("div.text.prompt", text)));
