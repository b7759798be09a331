// The page on which a person answers. Its address holds the reviewer's name and the case's number.
const KEYS = {left: "1", right: "2", tie: "3", pass: "1", fail: "2"};
const LABELS = {left: "Left is better", right: "Right is better", tie: "Tie", pass: "Pass", fail: "Fail"};
const fault = h("p.bad", {role: "alert"}), drafts = new Map(); // reasons for cases with no answer yet
let state, reason, isSending = false;

const asked = () => new URLSearchParams(location.hash.slice(1));
const reviewer = () => asked().get("reviewer") ?? data.reviewer;
const numberAsked = () => asked().has("case") ? asked().get("case") - 1 : null;
const addressOf = (item) => `#${new URLSearchParams({reviewer: reviewer(), ...item && {case: item.number + 1}})}`;

// Returns the saved answer if its reason has been edited since, so that it is saved again.
function editedAnswer() {
  const item = state?.item;
  return item?.choice && reason.value !== item.reason ? {number: item.number, choice: item.choice, reason: reason.value} : {};
}

async function send(body) {
  if (isSending) return;
  isSending = true;
  try {
    if (state?.item) drafts.set(state.item.number, reason.value);
    state = await post({reviewer: reviewer(), ...editedAnswer(), ...body});
    history.replaceState(null, "", addressOf(state.item));
    fault.textContent = "";
    showState();
  } catch (error) {
    fault.textContent = `Not saved: ${error.message}`;
  }
  isSending = false;
}

const choose = (answer) => send({number: state.item.number, choice: answer, reason: reason.value});
const back = () => send({show: Math.max((state.item?.number ?? state.cases.length) - 1, 0)});
const skip = () => send({show: state.item.number + 1 < state.cases.length ? state.item.number + 1 : null});

// The second click of a double click would fall on the next case.
const button = (id, label, act) => h("button.tab", label, {id, onclick: (event) => event.detail < 2 && act()});

function controls({item, cases, choices}) {
  const options = cases.map(([id, isAnswered], place) => [place, `${place + 1}. ${id}${isAnswered ? " ✓" : ""}`]);
  const answered = cases.filter(([, isAnswered]) => isAnswered).length;
  reason = h("textarea", {id: "reason", rows: 1, ariaLabel: "Reason", placeholder: "Reason, if you like (R to type, Esc to leave)",
    value: item.choice ? item.reason : drafts.get(item.number) ?? ""});
  return h("section.card.pinned",
    h("h2.text", `Case ${item.number + 1} of ${cases.length}: ${item.case_id} `, h("span.muted", `· ${answered} answered${reviewer() && ` by ${reviewer()}`}`)),
    reason,
    h("div.controls",
      h("div.tabs", choices.map((each) => fill(button(each, `${LABELS[each]} (${KEYS[each]})`, () => choose(each)), {ariaPressed: `${each === item.choice}`}))),
      h("div.tabs", button("back", "Back (B)", back), button("skip", "Next (N)", skip), choice("jump", "Go to a case", options, item.number, (place) => send({show: +place})))),
    fault);
}

function itemView(item) {
  const titles = item.sides.length > 1 ? ["Left", "Right"] : ["What the agent did"], {calls, others} = item.expected;
  const isAnswered = (side) => side.turns.at(-1).steps.some((step) => step.who === "agent");
  const task = [
    promptsView(item.sides[0].prompts),
    section("Given", item.given, labelled),
    calls && [h("h3", "Expected calls"), calls.length ? h("ol", calls.map((call) => h("li", callText(call)))) : h("p.muted", "none")],
    section("Expected", others, labelled),
  ].filter(Boolean);
  return [
    task.length > 0 && card("The task", task),
    h("div.pair", item.sides.map((side, place) => card(titles[place], side.warnings.map(warning), turnsView(side.turns),
      side.error ? longText("p.bad.text", side.error) : !isAnswered(side) && h("p.muted", "No answer."),
      section("Changes to the world", side.changes, bullets)))),
  ];
}

function showState() {
  const revisit = (item) => h("button.link", item.case_id, {onclick: () => send({show: item.number})});
  refill(main, state.item ? [controls(state), itemView(state.item)]
    : [h("h1", "All done"), reviewSummary(state.summary, revisit), button("back", "Back (B)", back), fault]);
  scrollTo(0, 0);
}

function askForName() {
  const name = h("input", {id: "name", required: true, pattern: ".*\\S.*", maxLength: 60});
  const onsubmit = (event) => {
    event.preventDefault();
    location.hash = new URLSearchParams({reviewer: name.value.trim()});
  };
  refill(main, card("Who is reviewing?", h("p", "Your answers are kept under your name, apart from everyone else's."),
    h("form.controls", {onsubmit}, h("label", "Your name ", name), h("button.tab", "Begin")),
    data.unnamed > 0 && h("p", h("a", {href: "#reviewer="}, `Go on with the ${count(data.unnamed, "answer")} given without a name`))));
  name.focus();
}

function begin() {
  state = null;
  drafts.clear();
  if (asked().has("reviewer") || reviewer()) send({show: numberAsked()});
  else askForName();
}

document.addEventListener("keydown", (event) => {
  if (event.target === reason) return event.key === "Escape" && document.getElementById(state.choices[0]).focus();
  if (!state || event.target.matches("select") || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  const key = event.key.toLowerCase(), answer = state.choices.find((each) => KEYS[each] === key);
  if (key === "b") back();
  else if (state.item && answer) choose(answer);
  else if (state.item && key === "n") skip();
  else if (state.item && key === "r") {
    event.preventDefault();
    reason.focus();
  }
});
addEventListener("pagehide", () => {
  const edited = editedAnswer();
  if (edited.choice) navigator.sendBeacon(location.href, JSON.stringify({reviewer: reviewer(), ...edited}));
});
addEventListener("hashchange", begin);
begin();
