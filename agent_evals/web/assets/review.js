// The page on which a person answers. Its address can be shared: it holds only the case's number.
const KEYS = {left: "1", right: "2", tie: "3", pass: "1", fail: "2"};
const LABELS = {left: "Left is better", right: "Right is better", tie: "Tie", pass: "Pass", fail: "Fail"};
const SETTLING = 500; // milliseconds after an answer, in which a key cannot answer the next case
const fault = h("p.bad", {role: "alert"});
let state, reason, isSending = false, answeredAt = -Infinity;

// The reviewer's name and unsent reasons are kept in this tab, for this server.
const recall = (...key) => sessionStorage.getItem(JSON.stringify([location.search, ...key]));
const remember = (value, ...key) => sessionStorage.setItem(JSON.stringify([location.search, ...key]), value);
const reviewer = () => recall("reviewer");
const draftKey = (item) => ["reason", reviewer(), item.number];

function numberAsked() {
  const asked = new URLSearchParams(location.hash.slice(1));
  return asked.has("case") ? asked.get("case") - 1 : null;
}

function showFault(text) {
  fault.textContent = text;
  if (!fault.isConnected) main.append(fault);
}

// Returns the saved answer if its reason has been edited since, so that it is saved again.
function editedAnswer() {
  const item = state?.item;
  return item?.choice && reason.value !== item.reason ? {number: item.number, choice: item.choice, reason: reason.value} : {};
}

// `focusOn` is the id of a control that keeps the focus. One that answers never does, or Space would.
async function send(body, focusOn = "title") {
  if (isSending) return;
  isSending = true;
  try {
    state = await post({reviewer: reviewer(), ...editedAnswer(), ...body});
    if (body.choice) answeredAt = Date.now();
    remember(state.reviewer, "reviewer");
    history.replaceState(null, "", state.item ? `#case=${state.item.number + 1}` : "#");
    fault.textContent = "";
    showState();
    document.getElementById(focusOn)?.focus({preventScroll: true});
  } catch (error) {
    showFault(`${body.choice ? "Not saved. " : ""}${error.message}`);
  }
  isSending = false;
}

const choose = (answer) => send({number: state.item.number, choice: answer, reason: reason.value});
const back = (focusOn) => send({show: Math.max((state.item?.number ?? state.cases.length) - 1, 0)}, focusOn);
const skip = (focusOn) => send({show: state.item.number + 1 < state.cases.length ? state.item.number + 1 : null}, focusOn);

// The second click of a double click would fall on the next case. A key's click has no count.
const button = (id, label, act) => h("button.tab", label, {id, onclick: (event) => event.detail < 2 && act(event.detail ? undefined : id)});

function controls({item, cases, choices}) {
  const options = cases.map(([id, isAnswered], place) => [place, `${place + 1}. ${id}${isAnswered ? " ✓" : ""}`]);
  const answered = cases.filter(([, isAnswered]) => isAnswered).length;
  reason = h("textarea", {id: "reason", rows: 1, ariaLabel: "Reason", placeholder: "Reason, if you like (R to type, Esc to leave)",
    value: item.choice ? item.reason : recall(...draftKey(item)) ?? "", oninput: () => remember(reason.value, ...draftKey(item))});
  return h("section.card.pinned",
    h("h2.text", `Case ${item.number + 1} of ${cases.length}: ${item.case_id} `, {id: "title", tabIndex: -1},
      h("span.muted", `· ${answered} answered${reviewer() && ` by ${reviewer()}`} `), h("button.link", "Not you?", {onclick: () => begin(true)})),
    reason,
    h("div.controls",
      h("div.tabs", choices.map((each) => fill(button(each, `${LABELS[each]} (${KEYS[each]})`, () => choose(each)), {ariaPressed: `${each === item.choice}`}))),
      h("div.tabs", button("back", "Back (B)", back), button("skip", "Next (N)", skip), choice("jump", "Go to a case", options, item.number, (place) => send({show: +place})))),
    fault);
}

function itemView(item) {
  const titles = item.sides.length > 1 ? ["Left", "Right"] : ["What the agent did"], {calls, others} = item.expected;
  const [left, right] = item.sides.map((side) => JSON.stringify([side.turns, side.error]));
  const task = [
    promptsView(item.sides[0].prompts),
    section("Given", item.given, labelled),
    calls && [h("h3", "Expected calls"), calls.length ? h("ol", calls.map((call) => h("li", callText(call), notesOf(call)))) : h("p.muted", "none")],
    section("Expected", others, labelled),
  ].filter(Boolean);
  return [
    task.length > 0 && card("The task", task),
    left === right && h("p.card", "Both sides show the same steps and replies."),
    h("div.pair", item.sides.map((side, place) => card(titles[place], side.warnings.map(warning), soloView(side.turns, side.team),
      side.error ? longText("p.bad.text", side.error) : side.no_answer && h("p.muted", side.no_answer)))),
  ];
}

function showState() {
  const revisit = (item) => h("button.link", item.case_id, {onclick: () => send({show: item.number})});
  refill(main, state.item ? [controls(state), itemView(state.item)]
    : [h("h1", "All done", {id: "title", tabIndex: -1}), reviewSummary(state.summary, revisit), button("back", "Back (B)", back), fault]);
  document.title = visible(`${state.item?.case_id ?? "All done"} · Review`);
  scrollTo(0, 0);
}

function beginAs(name) {
  remember(name, "reviewer");
  send({show: numberAsked()});
}

function askForName(known) {
  const name = h("input", {id: "name", required: true, pattern: ".*\\S.*", maxLength: 60});
  const onsubmit = (event) => {
    event.preventDefault();
    beginAs(name.value);
  };
  const resume = ([who, size]) => h("button.tab", {onclick: () => beginAs(who)},
    who ? `Go on as ${who} (${count(size, "answer")})` : `Go on with the ${count(size, "answer")} given without a name`);
  refill(main, card("Who is reviewing?", h("p", "Your answers are kept under your name, apart from everyone else's."),
    h("form.controls", {onsubmit}, h("label", "Your name ", name), h("button.tab", "Begin")), h("div.tabs", known.map(resume))));
  name.focus();
}

async function begin(isSomeoneElse) {
  if (!isSomeoneElse && reviewer() !== null) return send({show: numberAsked()});
  try {
    const {name, known} = await post({greet: true});
    saveEditedReason();
    state = null;
    if (name && !isSomeoneElse) beginAs(name);
    else askForName(known);
  } catch (error) {
    showFault(error.message);
  }
}

function saveEditedReason() {
  const edited = editedAnswer();
  if (edited.choice) navigator.sendBeacon(location.href, JSON.stringify({reviewer: reviewer(), ...edited}));
}

document.addEventListener("keydown", (event) => {
  if (event.target === reason) return event.key === "Escape" && document.getElementById("title").focus({preventScroll: true});
  if (!state || event.ctrlKey || event.metaKey || event.altKey) return;
  const key = event.key.toLowerCase(), answer = state.choices.find((each) => KEYS[each] === key);
  if (/^[0-9bnr]$/.test(key)) event.preventDefault(); // or the list of cases would jump to a match
  if (event.repeat) return;
  if (key === "b") back();
  else if (state.item && answer && Date.now() - answeredAt >= SETTLING) choose(answer);
  else if (state.item && key === "n") skip();
  else if (state.item && key === "r") reason.focus();
});
addEventListener("pagehide", saveEditedReason);
addEventListener("hashchange", () => state && send({show: numberAsked()}));
begin(false);
