// A run's causes: each with its clearest case, its proof, and the commands to go on with.
const OPEN_CAUSES = 5; // the rest are folded

function proofView(proof, isOpen) {
  const names = ["as it ran: fail", `with one step changed: ${proof.verdict}`];
  return h("details.proof", {open: isOpen}, h("summary.link", `The proof: ${proof.case}, with ${proof.place} changed`),
    turnsView(proof.fork, {turns: proof.failed, names}));
}

function commandView({label, text}) {
  const copy = () => navigator.clipboard.writeText(text).then(() => refill(button, "Copied"), showError);
  const button = navigator.clipboard && h("button.link.copy", "Copy", {ariaLabel: `Copy: ${label}`, onclick: copy});
  return [h("dt", label), h("dd", longText("code.text", text), button)];
}

// `size` is the link to what has this cause.
const causeFacts = (cause, size, example) =>
  [h("p", size, h("span.muted", ` · ${cause.notes}`)), example, cause.advice && h("p.muted", withCode(cause.advice))];

function causeCard(cause, place) {
  const {run, experiment, variant, against} = address();
  const these = {run, experiment, variant, against, tab: "cases", why: `${place + 1}`};
  const clearest = h("a", {href: href({case: cause.cases[0], trial: `${cause.trial}`}, these)}, cause.cases[0]);
  return h("section.card.reason",
    h("h2.text", cause.new && [h("span.badge.warn", "new"), " "], cause.title),
    causeFacts(cause, h("a", {href: href({}, these)}, count(cause.cases.length, "case")),
      h("p.text", "Clearest in ", clearest, cause.example !== cause.title && `: ${cause.example}`)),
    cause.proof && proofView(cause.proof, place === 0),
    cause.unproved && warning(cause.unproved),
    h("dl", cause.commands.map(commandView)));
}

// Loads the causes once for each state of the run, and then has the page updated.
function loadCauses(run) {
  const {about} = run;
  if (run.causesOf === about) return;
  Object.assign(run, {causesOf: about, causes: null});
  run.urgent = ask("causes", run.key, run.against).then(({heading, causes}) => {
    if (run.causesOf !== about) return;
    Object.assign(run, {causes, causesHeading: heading});
    run.version++;
    run.onchange();
  }, showError);
}

function causesView(run) {
  const view = region("div");
  view.update = () => {
    loadCauses(run);
    view.show([run.about.stamp, Boolean(run.causes)], () => {
      if (!run.causes) return h("p.muted", {role: "status"}, "Finding the causes…");
      const cards = run.causes.map(causeCard), rest = cards.slice(OPEN_CAUSES);
      return [h("h3", run.causesHeading), cards.slice(0, OPEN_CAUSES),
        rest.length > 0 && h("details", h("summary", count(rest.length, "smaller cause")), rest)];
    });
  };
  return view;
}
