const KEYS = {left: "1", right: "2", tie: "3", pass: "1", fail: "2"};
const LABELS = {left: "Left is better", right: "Right is better", tie: "Tie", pass: "Pass", fail: "Fail"};
const fault = h("p.bad");
let state = data, reason, isSending = false;

async function send(body) {
  if (isSending) return;
  isSending = true;
  try {
    const reply = await fetch(location.href, {method: "POST", body: JSON.stringify(body)});
    if (!reply.ok) throw new Error(await reply.text());
    state = await reply.json();
    fault.textContent = "";
    show();
  } catch (error) {
    fault.textContent = `Not saved: ${error.message}`;
  }
  isSending = false;
}

const choose = (choice) => send({number: state.item.number, choice, reason: reason.value});
const back = () => send({show: Math.max((state.item ? state.item.number : state.total) - 1, 0)});

function ending() {
  const what = state.choices.includes("tie") ? "Run b's share of the wins" : "Passed";
  const interval = state.low === null ? "" : ` (95% interval ${percent(state.low)} to ${percent(state.high)})`;
  return card("All done", state.rate !== null && h("p", h("b", `${what}: ${percent(state.rate)}`), interval),
    h("p.muted", Object.entries(state.counts).map(([label, n]) => `${label}: ${n}`).join(" · ")),
    h("button.tab", "Back (B)", {onclick: back}));
}

function show() {
  const {item, total, answered, choices} = state;
  if (!item) return main.replaceChildren(ending(), fault);
  reason = h("textarea", {rows: 1, value: item.reason, placeholder: "Reason, if you like (R to type, Esc to leave)", ariaLabel: "Reason"});
  const titles = item.sides.length > 1 ? ["Left", "Right"] : ["What the agent did"];
  main.replaceChildren(
    h("section.card.pinned", h("h2", `Case ${item.number + 1} of ${total} `, h("span.muted", `· ${answered} answered`)), reason,
      h("div.controls", h("div.tabs", choices.map((c) =>
        h(`button.tab.${c === item.choice ? "on" : ""}`, `${LABELS[c]} (${KEYS[c]})`, {onclick: () => choose(c)}))),
      h("button.tab", "Back (B)", {onclick: back})), fault),
    item.reference === null ? "" : card("Expected answer", h("p.text", item.reference)),
    h("div.pair", item.sides.map((side, i) => card(titles[i], timeline(side.steps), side.error && h("p.bad", side.error),
      side.passages.length > 0 && [h("h3", "Passages"), h("ol", side.passages.map((text) => h("li.text", text)))]))));
  scrollTo(0, 0);
}

document.addEventListener("keydown", (event) => {
  if (event.target === reason) return event.key === "Escape" && reason.blur();
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  const key = event.key.toLowerCase(), choice = state.choices.find((c) => KEYS[c] === key);
  if (key === "b") back();
  else if (state.item && choice) choose(choice);
  else if (state.item && key === "r") { event.preventDefault(); reason.focus(); }
});
show();
