// A trial's conversation, alone or aligned with another.
const SHORT = 500; // characters shown of a long text until it is expanded

// `marks` are [start, end, isWrong, title], counted in code points as Python does.
function marked(letters, marks, limit) {
  const parts = [];
  let done = 0;
  const plain = (end) => {
    const kept = Math.max(Math.min(end, limit), done);
    parts.push(letters.slice(done, kept).join(""), kept < end && " … ");
  };
  for (const [start, end, isWrong, title] of [...marks].sort((a, b) => a[0] - b[0])) {
    if (start < done || (!isWrong && end > limit)) continue;
    plain(start);
    parts.push(h(isWrong ? "mark" : "span.supported", letters.slice(start, end).join(""), {title}));
    done = end;
  }
  plain(letters.length);
  return parts;
}

// Shortens a long text, but keeps every part that is marked wrong.
function longText(spec, text, marks = []) {
  const letters = [...text];
  if (letters.length < 2 * SHORT) return h(spec, marked(letters, marks, Infinity));
  const showAll = () => {
    refill(node, marked(letters, marks, Infinity), {tabIndex: -1});
    node.focus({preventScroll: true});
  };
  const more = h("button.link", `Show all ${whole(letters.length)} characters`, {onclick: showAll});
  const node = h(spec, marked(letters, marks, SHORT), more);
  return node;
}

const callText = (call) => longText("code.text", call.text, call.marks);
const labelled = (items) => h("dl", items.map(({label, text}) => [h("dt", label), h("dd", longText("div.text", text))]));
const section = (title, items, build) => items.length > 0 && [h("h3", title), build(items)];

const AT_FAULT = {decision: "wrong decision", tool: "tool at fault", retrieval: "search at fault", answer: "wrong answer", crash: "crashed here", user: "user at fault"};
const isWrongCall = (step) => !step.is_right && (step.faults.length > 0 || step.suspect === "decision");

// Only an image that the trace itself holds is drawn. Nothing is loaded from an address.
function fileView({kind, url}) {
  const isStored = url?.startsWith("data:");
  if (isStored && kind === "image") return h("img.attached", {src: url, alt: "An attached image"});
  return h("div.muted.text", `Attached ${kind}`, !url ? ", which was not stored" : isStored ? ` (${url.slice(5).split(/[;,]/)[0]})` : `, not loaded: ${url}`);
}

function stepView(step) {
  const faults = (step.faults ?? []).map((fault) => h("div.bad.text", fault));
  const isWrong = step.call ? isWrongCall(step) : faults.length > 0 || step.suspect;
  const body = step.call
    ? [callText(step.call), step.notes.map((note) => h("span.muted", ` (${note})`)), step.status !== "ok" && [" ", badge(step.status)],
      step.text && longText("div.text.result", step.text)]
    : step.passages ? passagesView(step.passages) : longText(`div.text.${step.who === "model" ? "muted" : ""}`, step.text, step.marks);
  return h(`div.step.${isWrong ? "wrong" : ""}`, h("span.who", step.who),
    h("div", body, step.files?.map(fileView), step.suspect && h("div", h("span.badge.bad.at-fault", AT_FAULT[step.suspect])),
      step.is_edit && h("div", h("span.badge.good.edit", "changed here")), faults));
}

const kindOf = (step) => step.call ? `call ${step.tool}` : step.who;
const contentOf = (step) => JSON.stringify([kindOf(step), step.call?.text, step.status, step.text, step.files, step.passages?.map(({text, shown}) => [text, shown])]);

// Aligns two lists of steps as [old, new] pairs. It prefers equal steps, then steps of one kind.
function aligned(before, after) {
  const [olds, news] = [before, after].map((steps) => steps.map(contentOf));
  const worth = (i, j) => olds[i] === news[j] ? 4 : kindOf(before[i]) === kindOf(after[j]) ? 2
    : before[i].call && after[j].call ? 1 : -Infinity;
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
  const list = (items) => items.length ? h("ol", items) : h("p.muted", "none");
  const due = (call) => h("li", callText(call), call.is_missing && [" ", badge("not called")]);
  const made = steps.filter((step) => step.call).map((step) => h(`li.${isWrongCall(step) ? "wrong" : ""}`, callText(step.call)));
  return h("div.expected",
    expected.calls && h("div.pair",
      h("div", h("h3", `Expected calls${title}`), list(expected.calls.map(due))),
      h("div", h("h3", `Actual calls${whose}`), list(made))),
    section(`Expected${title}`, expected.others, labelled));
}

function passagesView(passages) {
  return h("ol.passages", passages.map((passage) => h("li", {value: passage.number},
    !passage.shown && [badge("not shown"), " "],
    passage.source && h("b.text", passage.source), longText("div.text", passage.text))));
}

// `other` is {turns, names}: a trial to show beside this one, and what to call the two.
function turnsView(turns, other) {
  const empty = {steps: []};
  const pairs = other && Array.from({length: Math.max(turns.length, other.turns.length)},
    (_, i) => aligned((other.turns[i] ?? empty).steps, (turns[i] ?? empty).steps));
  const [first, flag] = firstDifference(pairs?.flat() ?? []);
  return h("div.timeline",
    other && h("div.aligned.names", other.names.map((name) => h("b", name))),
    other && !first && h("p.muted", "The steps, passages and changes are the same."),
    (pairs ?? turns).map((_, i, all) => {
      const turn = turns[i] ?? empty;
      return h("div.turn",
        all.length > 1 && h("h4", `Turn ${i + 1}`, !turn.steps.length && ": not reached"),
        other ? pairs[i].map((pair) => pairView(pair, other.names, pair === first && flag)) : turn.steps.map(stepView),
        turn.expected && expectedView(turn.expected, turn.steps, ` in turn ${i + 1}`, other && ` (${other.names[1]})`));
    }));
}

const promptsView = (prompts, title = "System prompt") =>
  section(title, prompts, (texts) => texts.map((text) => longText("div.text.prompt", text)));
